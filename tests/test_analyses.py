"""The worked analyses reach the conclusions that their pages draw."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from examples.analyses import diffusion_model, fmri_faces_houses, glm_hmm, mixed_model, trajectories
from tests.harness import ROOT, assert_within_error
from tests.test_examples import blocks_of


def test_series_widen_the_difference_between_ages(data, tmp_path):
    fits = mixed_model.main(data / "coventry_tutorial/depthData.csv", tmp_path)
    plain, _, mended = (mk.contrast(post, "Age", 1, 2).summary().iloc[0] for post in fits.values())
    assert mended["hdi_low"] > 0 and mended["sd"] > 2 * plain["sd"]


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
def test_haste_lowers_the_boundary_to_the_published_value(data, tmp_path):
    fits = diffusion_model.main(data / "rr98_diffusion/trials.csv.gz", tmp_path, draws=150)
    assert all(diffusion_model.changes(post).loc["boundary", "hdi_high"] < 0 for post in fits)
    (found,) = mk.misfits(fits[0])
    assert found.name == "Slow errors" and "where instruction is accuracy" in found.finding
    assert diffusion_model.changes(fits[0]).loc["contaminants", "speed"] < 0.05
    published = pd.read_csv(data / "rr98_diffusion/reference_wiener.csv").query("subject == 'jf'")
    boundary = mk.predict(fits[1], published, parameter="boundary")
    assert_within_error(boundary.mean(axis=(0, 1)), boundary.std(axis=(0, 1)), published["a"].to_numpy(), 2)


def test_houses_have_a_cluster_in_each_hemisphere(data, tmp_path):
    folder = data / "fmri_haxby_slice"
    bold, events = (sorted(folder.glob(f"run-*_{ending}")) for ending in ("slice_bold.nii.gz", "events.tsv"))
    with pytest.warns(mk.SamplingWarning, match="Check the onsets"):
        fits = fmri_faces_houses.main(bold, events, folder / "slice_mask.nii.gz", tmp_path)
    largest = fits["onsets 5 s earlier"].clusters[:2]
    assert (largest["effect"] > 0).all() and largest["x"].prod() < 0


def run_page(name):
    """The names that the code under a page's "With your own data" leaves."""
    names = {}
    exec(*blocks_of(ROOT / "docs/analyses" / name), names)
    return names


@pytest.fixture
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning", "ignore:Dropped 1 of")
def test_a_mixed_model_of_other_rates(rng):
    animal, cell, dose = np.indices((8, 4, 5)).reshape(3, -1)
    log_rate = rng.normal(2, 0.3, (8, 4))[animal, cell] + (0.1 + 0.2 * (animal > 3)) * dose + rng.normal(0, 0.2, 160)
    table = pd.DataFrame({"Animal": animal, "Cell": cell, "Dose": dose, "Rate (Hz)": np.exp(log_rate)})
    table.loc[3, "Rate (Hz)"] = np.nan
    table.assign(Group=np.where(animal > 3, "treated", "control")).to_csv("rates.csv", index=False)
    slope = mk.contrast(run_page("mixed-model.md")["post"], "`Group`", "treated", "control", slope="Dose")
    assert_within_error(slope.mean("contrast"), slope.sd("contrast"), 0.2)


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
def test_a_diffusion_model_of_other_choices(rng):
    subject, speed, level, _ = np.indices((4, 2, 5, 10)).reshape(4, -1)
    signed = mk.Wiener(drift=level - 2, boundary=1.8 - 0.8 * speed, delay=0.3, delay_range=0.1).draw(rng, (400,))
    table = {"Subject": subject, "Cue": np.where(speed, "speed", "accuracy"), "Coherence": (level - 2) / 4}
    pd.DataFrame(table | {"Resp": np.sign(signed), "RT_ms": 1000 * abs(signed)}).to_csv("trials.csv", index=False)
    caution = run_page("diffusion-model.md")["caution"]
    assert_within_error(caution.mean("contrast"), caution.sd("contrast"), -0.8)


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
def test_strategies_in_other_choices(rng):
    subject, date, _ = np.indices((2, 4, 200)).reshape(3, -1)
    contrast, biased = rng.normal(size=1600), np.cumsum(rng.random(1600) < 0.02) % 2
    response = pd.Series(np.where(rng.logistic(np.where(biased, 2, 3 * contrast)) > 0, "R", "L"))
    table = {"Subject": subject, "Date": date, "Contrast": contrast, "Response": response.mask(rng.random(1600) < 0.03)}
    pd.DataFrame(table).to_csv("choices.csv", index=False)
    names = run_page("glm-hmm.md")
    assert_within_error(*(of("weights")[:, 1] for of in (names["post"].mean, names["post"].sd)), [3, 0], 2)
    assert np.mean(names["trials"]["state"] == biased) > 0.8
    with pytest.raises(ValueError, match="has no columns"):
        glm_hmm.read(Path("choices.csv"))


def test_trajectories_of_other_spikes(data, rng):
    trials = pd.read_csv(data / "pmd_population/trials.csv")[:60]
    spikes = pd.read_csv(data / "pmd_population/spikes.csv.gz")
    trials.to_csv("trials.csv", index=False)
    spikes[spikes["trial"].isin(trials["trial"])].to_csv("spikes.csv", index=False)
    names = run_page("trajectories.md")
    assert names["paths"]["trial"].nunique() == 60 and "predicted held-out neurons" in str(names["choice"])
    assert (names["post"].model.infer(names["post"], names["trials"].subset([0, 1])).model.lengths > 0).all()
    np.savez("other.npz", counts=names["model"].counts)
    with pytest.raises(ValueError, match="has no arrays"):
        trajectories.read(Path("other.npz"))


def test_a_contrast_in_other_scans(rng):
    nibabel = pytest.importorskip("nibabel")
    nibabel.save(nibabel.Nifti1Image(np.ones((6, 6, 2)), np.eye(4)), "mask.nii.gz")
    for run in 1, 2:
        kinds = rng.permutation(["words", "tones", "pictures"] * 10)
        events = pd.DataFrame({"onset": 7.5 * np.arange(30), "duration": 0, "trial_type": kinds})
        events.rename(columns={"trial_type": "stimulus"}).to_csv(f"run-{run}_events.csv", index=False)
        scans = rng.normal(100, 1, (6, 6, 2, 120))
        scans[:2, :2] += 2 * mk.fmri_design(2.0 * np.arange(120), events)[["words", "tones"]].sum(axis=1).to_numpy()
        image = nibabel.Nifti1Image(scans, np.eye(4))
        image.header.set_zooms((1, 1, 1, 2))
        image.header.set_xyzt_units("mm", "sec")
        nibabel.save(image, f"run-{run}_bold.nii.gz")
    largest = run_page("fmri.md")["fit"].clusters.iloc[0]
    assert largest["voxels"] >= 8 and max(largest["i"], largest["j"]) < 2 and largest["effect"] > 0
