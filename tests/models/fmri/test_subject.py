import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, signal

import mcmckit as mk
from examples import fmri_error_rates as study
from examples.fmri_simulation import SHAPES, blobs, events_of, pink_noise, response, save
from mcmckit.models.fmri import clusters
from mcmckit.models.fmri.grid import Grid
from tests.harness import assert_within_error

EVENTS = events_of("block", np.random.default_rng(0))


def test_a_broad_early_response_in_smooth_noise_keeps_its_sign_and_its_height():
    rng, stimulus = np.random.default_rng(0), np.zeros(1500)
    stimulus[scans := np.cumsum(rng.choice([3, 3, 4, 8], 300))] = 1
    shape = [0.24, 0.52, 0.65, 0.7, 0.63, 0.32, -0.03, -0.2, -0.28, -0.28, -0.25, -0.2, -0.14, -0.1, -0.05]
    y = signal.lfilter(shape, 1, stimulus) + signal.lfilter([1], [1, -1.49, 0.53, 0.1], rng.normal(0, 0.18, 1500))
    events = pd.DataFrame({"onset": 2.0 * scans, "duration": 0, "trial_type": "a"})
    fixed, found = (mk.fit_events(y, events, 2, hrf=hrf).contrasts["a"] for hrf in ("canonical", "estimated"))
    assert fixed.effect < 0 and found.sd < 0.1
    assert_within_error(found.effect, found.sd, 0.7)


@pytest.mark.parametrize("design", ["block", "event"])
@pytest.mark.parametrize("shape", SHAPES)
def test_effects_have_the_right_sign_and_are_covered_whatever_the_shape(design, shape):
    sign, covered, width = study.recovery(np.random.default_rng(0), design, shape, 400)
    assert sign > 0.99 and covered > 0.9 and (width < 1.1 or shape != "canonical")


def test_estimating_the_shape_makes_no_effects_out_of_noise():
    rng = np.random.default_rng(0)
    y, events = pink_noise(rng, (12, 12, 12), blur=0.85).reshape(-1, 240).T, events_of("event", rng)
    found, fixed = (mk.fit_events(y, events, 2, hrf=hrf) for hrf in ("estimated", "canonical"))
    assert found.response.finding == "silent" and (found.response.high > found.response.low + 0.3).any()
    np.testing.assert_allclose(found.contrasts["task"].effect, fixed.contrasts["task"].effect, atol=1e-9)
    assert (found.contrasts["task"].sd > 0.999 * fixed.contrasts["task"].sd).all()


@pytest.mark.parametrize("conditions", [2, 30])
def test_conditions_and_runs_share_a_shape_whose_doubt_grows_with_the_effect(conditions):
    rng, names = np.random.default_rng(0), [f"c{k}" for k in range(conditions)]
    events = [events_of("event", rng, conditions=names), events_of("event", rng, conditions=names[::-1])]
    y = [3 * response(one, "2 s late") + scale * pink_noise(rng, ()) for one, scale in zip(events, (1, 2))]
    fit = mk.fit_events(y, events, 2, contrasts=["c0", "c0 - c1"])
    given = mk.fit_events(y, events, 2, contrasts=["c0", "c0 - c1"], hrf=fit.response)
    own, difference = fit.contrasts.values()
    assert_within_error([own.effect, difference.effect], np.array([own.sd, difference.sd]), [3, 0])
    assert abs(fit.response.peak_time - 7) < 1 and own.sd > given.contrasts["c0"].sd


def test_clusters_are_those_of_touching_voxels_of_one_sign(tmp_path):
    rng, grid = np.random.default_rng(0), Grid(save(tmp_path / "grid.nii", np.ones((7, 6, 5))))
    grid.mask = rng.random(grid.shape) < 0.8
    maps = rng.normal(size=(3, grid.mask.sum()))
    masses = clusters._clusters(maps, 1.3, grid.neighbours(clusters.OFFSETS))[2]
    expected = []
    for excess in (np.nan_to_num(grid.volume(values)) - 1.3 for values in [*maps, *-maps]):
        labels, count = ndimage.label(excess > 0, np.ones((3, 3, 3)))
        expected += list(ndimage.sum(excess, labels, range(1, count + 1)))
    assert np.sort(masses) == pytest.approx(np.sort(expected))


def test_smooth_noise_lists_clusters_at_no_more_than_the_stated_rate(tmp_path):
    rng, settings, volumes = np.random.default_rng(0), {"error_rate": 0.2, "hrf": "canonical"}, 30
    noises = (pink_noise(rng, (10, 10, 8), blur=1.0) for _ in range(volumes))
    listed = [len(study.fit_volume(noise, EVENTS, tmp_path, settings)[0].clusters) > 0 for noise in noises]
    assert np.mean(listed) < 0.2 + 4 * np.sqrt(0.2 * 0.8 / volumes)


def test_the_spatial_prior_finds_more_of_a_blob_in_smooth_noise_and_still_covers(tmp_path):
    plain, spatial = study.detection(np.random.default_rng(0), tmp_path, effect=0.6)
    assert spatial[0] > plain[0] and spatial[1] > plain[1] and spatial[2] > 0.9


@pytest.mark.parametrize("settings", [{}, {"spatial": True}, {"smooth": 6, "percent": True}])
def test_both_signs_are_listed_and_bad_voxels_harm_no_others(settings, tmp_path):
    rng, shape = np.random.default_rng(0), (14, 8, 6)
    truth = 2 * blobs(shape, [(3, 4, 3)], 3) - 2 * blobs(shape, [(10, 4, 3)], 2)
    volumes = truth[..., None] * response(EVENTS) + pink_noise(rng, shape, blur=0.6)
    volumes[3, 4, 2, 17], volumes[0, 0, 0] = np.nan, 0
    with pytest.warns(mk.SamplingWarning, match="2 of 672 voxels"):
        (fit,) = study.fit_volume(volumes, EVENTS, tmp_path, settings)
    assert np.sign(fit.clusters["effect"][:2]).tolist() == [1, -1] and (abs(fit.clusters["i"][:2] - [3, 10]) < 2).all()
    assert np.isnan(fit.contrasts["task"].sd).sum() == 2
    mk.write_maps(fit, tmp_path / "out")
    assert "2 clusters (1 positive, 1 negative)" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tr": None}, "repetition time"),
        ({"events": [EVENTS, EVENTS]}, "1 runs, but events has 2"),
        ({"hrf": "gamma"}, "hrf must be one of"),
        ({"spatial": True}, "need images"),
        ({"contrasts": "tusk"}, "no column 'tusk'"),
        ({"error_rate": 0.0}, "error_rate"),
        ({"confounds": pd.DataFrame({"csf": [1.0, 2]})}, "Run 1: The confounds have 2 rows"),
        ({"y": np.ones((240, 400))}, "Every voxel"),
        ({"smoothing": 6}, "no setting"),
    ],
)
def test_bad_input_is_refused_with_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        mk.fit_events(**{"y": np.sin(np.arange(240.0) ** 2), "events": EVENTS, "tr": 2} | changes)


def test_the_haxby_runs_have_a_house_cluster_on_each_side_and_a_face_cluster(data):
    folder = data / "fmri_haxby_slice"
    images = mk.Images(sorted(folder.glob("run-*_slice_bold.nii.gz")), folder / "slice_mask.nii.gz")
    events = [mk.read_events(path) for path in sorted(folder.glob("run-*_events.tsv"))]
    table = mk.fit_events(images, events, shift=-5, contrasts="house - face").clusters
    assert sorted(np.sign(table["x"][:2])) == [-1, 1] and (table["effect"][:2] > 0).all()
    assert table[["i", "j"]].iloc[0].tolist() == [14, 15] and (table["effect"] < 0).any()


def test_the_localiser_hears_in_both_temporal_regions(data):
    folder, tasks = data / "fmri_localizer_3d", ["phrase", "calcul", "clicD", "clicG"]
    contrast = {f"{task}{sense}": sign for task in tasks for sense, sign in [("audio", 1), ("video", -1)]}
    images = mk.Images(folder / "bold.nii.gz", folder / "mask.nii.gz")
    table = mk.fit_events(images, mk.read_events(folder / "events.tsv"), contrasts={"heard": contrast}).clusters
    peaks = table[table["effect"] > 0][["i", "j", "k"]].to_numpy()[:2]
    assert sorted(images.read_volume(folder / "regions.nii.gz", "Regions")[*peaks.T]) == [1, 2]


@pytest.mark.filterwarnings("ignore:The events are over")
def test_onsets_in_scans_give_no_support_to_the_canonical_shape_and_the_report_names_them(data, tmp_path):
    folder = data / "fmri_localizer_3d"
    images, events = mk.Images(folder / "bold.nii.gz", folder / "mask.nii.gz"), mk.read_events(folder / "events.tsv")
    fit = mk.fit_events(images, events.assign(onset=events["onset"] / 2.4), contrasts="phraseaudio")
    assert fit.clusters.empty and str(fit.response).startswith("No response") and "peaks" not in str(fit.response)
    mk.write_maps(fit, tmp_path)
    assert "multiply them by 2.4" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_only_a_clear_response_supports_the_canonical_shape():
    rng = np.random.default_rng(0)
    events, noise = events_of("event", rng), pink_noise(rng, ())
    sizes = [0, 0.3, 0.5, 0.7, 1, 3]
    findings = [mk.fit_events(size * response(events) + noise, events, 2).response.finding for size in sizes]
    assert [name for name, _ in itertools.groupby(findings)] == ["silent", "untested", "canonical"]


@pytest.mark.parametrize("tr", [1.5, 2, 3])
def test_a_few_blocks_whose_onsets_count_scans_are_named(tr):
    times, scans = tr * np.arange(200), np.arange(10, 190, 30)
    events = pd.DataFrame({"onset": scans, "duration": 15, "trial_type": "a"})
    with pytest.warns(mk.ModelWarning, match=f"multiply them by {tr}"):
        mk.fmri_design(times, events)
    with warnings.catch_warnings(action="error"):
        mk.fmri_design(times, events.assign(onset=tr * scans))


def test_slips_that_would_change_an_effect_are_named():
    rng = np.random.default_rng(0)
    events, y = events_of("event", rng), rng.normal(size=(240, 2))
    with pytest.raises(ValueError, match=rf"listed twice \(row {len(events)}\)"):
        mk.fit_events(y, pd.concat([events, events[:1]], ignore_index=True), 2)
    with pytest.warns(mk.ModelWarning, match="onsets are in seconds"):
        mk.fit_events(y, events.assign(onset=events["onset"] / 2), 2, hrf="canonical")
    with pytest.raises(ValueError, match="mean near 0"):
        mk.fit_events(y - y.mean(axis=0) + 1e-9, events, 2, percent=True)
    with pytest.raises(ValueError, match="2 runs, but events has 1"):
        mk.fit_events([y, y], events, 2)


def test_events_may_be_a_file_and_a_lacking_column_is_named(tmp_path):
    events = pd.DataFrame({"onset": np.arange(0, 180, 17), "duration": 0, "trial_type": "tone"})
    events.to_csv(tmp_path / "events.csv", index=False)
    y = np.random.default_rng(0).normal(size=100)
    fits = [mk.fit_events(y, given, tr=2, hrf="canonical") for given in (events, tmp_path / "events.csv")]
    assert fits[0].contrasts["tone"].effect == fits[1].contrasts["tone"].effect
    with pytest.raises(ValueError, match=r"no column 'trial_type', only \['onset', 'duration', 'condition'\]"):
        mk.fit_events(y, events.rename(columns={"trial_type": "condition"}), tr=2)
    with pytest.raises(ValueError, match=r"mk\.Images"):
        mk.fit_events("bold.nii.gz", events)
