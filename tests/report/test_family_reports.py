import numpy as np
import pytest

import mcmckit as mk
from examples.fmri_simulation import save
from mcmckit.models.fmri.grid import Grid
from mcmckit.models.fmri.plots import Panel, plot_maps
from mcmckit.models.population import report as population
from mcmckit.models.states import report as states


@pytest.mark.parametrize("switches_back", [False, True])
def test_a_dwell_time_longer_than_every_sequence_is_called_an_extrapolation(switches_back):
    rates = np.repeat([1, 12, 1, 12] if switches_back else [1, 12, 12, 12], 5)
    counts = np.random.default_rng(0).poisson(rates, (30, 20))
    page = "".join(states.own_report(mk.sample(mk.HiddenStates(list(counts), states=2), seed=1)).parts)
    opening = page.partition("<h2>Data")[0]
    assert "posterior medians" in opening and ("extrapolated" in opening) != switches_back
    assert "What each state does" in opening and page.index("rate[0") < page.index("transition[0")


def test_a_population_finding_says_how_the_rank_was_chosen():
    model = mk.PoissonFactors(np.random.default_rng(0).poisson(2, (10, 8, 6)), rank=2)
    choice = model.choose_rank(seed=1)
    assert population.finding(mk.sample(model.with_rank(choice.rank), seed=1), choice, None).endswith(choice.finding)


@pytest.mark.parametrize("shape", [(10, 10, 1), (10, 10, 8)])
def test_a_colour_bar_stands_beside_its_slices(shape, tmp_path):
    pytest.importorskip("nibabel")
    save(tmp_path / "map.nii.gz", np.ones(shape))
    count = int(np.prod(shape))
    panels = {"effect": Panel(np.arange(count), "viridis", 0, count)}
    figure = plot_maps(Grid(tmp_path / "map.nii.gz"), None, np.ones(count, bool), panels)
    figure.draw_without_rendering()
    slices, bar = (ax.get_window_extent() for ax in figure.axes)
    assert 0 < (bar.x0 - slices.x1) / figure.dpi < 1
