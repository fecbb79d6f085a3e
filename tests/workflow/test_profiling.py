import numpy as np
import pytest

import mcmckit as mk
from mcmckit.cli.main import main


@pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Metropolis(), mk.Gibbs()], ids=lambda s: type(s).__name__)
def test_a_profile_is_of_the_same_fit_that_sample_gives(sampler):
    model = mk.GammaPoisson(counts=[4, 7, 5, 6])
    result, post = mk.profile(model, sampler, seed=1), mk.sample(model, sampler, seed=1)
    np.testing.assert_array_equal(result.posterior["rate"], post["rate"])
    assert set(result.terms.index) == {"rate", "counts"} and (result.phases >= 0).all()
    assert result.gradients_per_draw == (post.stats["n_steps"].mean() if "n_steps" in post.stats else None)
    assert result.ess_per_second * result.phases.drop("compilation").sum() == pytest.approx(mk.ess(post["rate"]))


def test_a_funnel_gets_advice():
    g = mk.Graph()
    g.param("x", mk.Normal(mean=0, sd=mk.exp(g.param("level", mk.Normal(mean=0, sd=3)))), shape=30)
    assert "offset=m" in str(mk.profile(g, mk.NUTS(recentre=False), seed=1))


def test_the_command_takes_a_saved_fit(tmp_path, capsys):
    mk.sample(mk.GammaPoisson(counts=[4, 7]), seed=1).save(tmp_path / "fit.nc")
    assert main(["profile", str(tmp_path / "fit.nc")]) == 0 and "gradients per draw" in capsys.readouterr().out
