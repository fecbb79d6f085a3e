"""Does motor cortex follow its own path for each reach, and can that be seen in single trials?

    python -m examples.analyses.trajectories ccgpfa/datasets/MC_Maze_L [--out reaches]

The path is the published folder, or an .npz file with `counts` (trial, time, neuron), `hand_velocity` (trial, time, 2),
`condition` and `bin_width` in seconds. docs/analyses/trajectories.md reads the results.
"""

import argparse
import pickle
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

import mcmckit as mk

BIN_WIDTH, SMOOTHING, LEAD = 0.02, 0.05, 0.1
"""In seconds. Velocity is decoded from the activity `LEAD` before it."""
DIMENSIONS = 2, 4, 6, 8, 12, 16


class OnlyArrays(pickle.Unpickler):
    """A pickle can run any code, so this one may build only NumPy arrays."""

    def find_class(self, module, name):
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype", "scalar"):
            raise ValueError(f"The file holds {module}.{name}, which is not an array.")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def published(folder):
    """The arrays of a folder that has a file for each condition."""
    parts = []
    for path in folder.glob("*.pkl"):
        with path.open("rb") as file:
            parts.append(OnlyArrays(file).load())
    parts.sort(key=lambda part: part["condition"])
    return {
        "counts": np.concatenate([part["data"] for part in parts]).astype(int),
        "hand_velocity": np.concatenate([part["hand_velocity"] for part in parts]),
        "condition": np.array([part["condition"][0] for part in parts for _ in part["data"]]),
        "bin_width": parts[0]["bin_width"] / 1000,
    }


def read(path):
    """Counts and hand velocities in bins of `BIN_WIDTH`, and each trial's condition."""
    data = published(path) if path.is_dir() else np.load(path)
    if absent := [name for name in ("counts", "hand_velocity", "condition", "bin_width") if name not in data]:
        raise ValueError(f"{path} has no arrays {absent}. For another task, see docs/analyses/trajectories.md.")
    merged = round(BIN_WIDTH / data["bin_width"])
    if not np.isclose(merged * data["bin_width"], BIN_WIDTH):
        raise ValueError(f"Bins of {data['bin_width']} s can't be merged into bins of {BIN_WIDTH} s.")

    def blocks(array):
        bins = array.shape[1] // merged
        return array[:, : bins * merged].reshape(len(array), bins, merged, -1)

    return blocks(data["counts"]).sum(axis=2), blocks(data["hand_velocity"]).mean(axis=2), data["condition"]


def recognised(paths, condition, train):
    """How many test trials lie nearest to the mean training path of their own condition."""
    names = np.unique(condition[train])
    means = np.array([paths[train & (condition == name)].mean(axis=0) for name in names])
    distances = ((paths[~train, None] - means) ** 2).sum(axis=(2, 3))
    return np.sum(names[distances.argmin(axis=1)] == condition[~train])


def decoded(paths, velocity, train):
    """The test trials' R², for a regression of the velocity on the earlier activity."""
    lead = round(LEAD / BIN_WIDTH)
    x, y = np.insert(paths[:, :-lead], 0, 1, axis=2), velocity[:, lead:]
    weights = np.linalg.lstsq(np.vstack(x[train]), np.vstack(y[train]), rcond=None)[0]
    return 1 - np.mean((y[~train] - x[~train] @ weights) ** 2) / y[~train].var(axis=(0, 1)).mean()


def main(path, out, dimensions=DIMENSIONS):
    counts, velocity, condition = read(path)
    train = np.arange(len(counts)) % 4 != 3
    model = mk.Trajectories(counts[train])
    choice = model.choose_dimensions({min(number, counts.shape[2]) for number in dimensions}, seed=1)
    post = mk.sample(model.with_dimensions(choice.rank), seed=1)
    print(f"{choice.table.round(1)}\n{post.model}")
    print("Time scales in ms:", (1000 * BIN_WIDTH * post.mean("time_scale")).round())

    paths = post.model.infer(post, counts).mean("trajectory")
    smoothed = ndimage.gaussian_filter1d(counts.astype(float), SMOOTHING / BIN_WIDTH, axis=1)
    for name, activity in [("Trajectories", paths), ("Smoothed counts", smoothed)]:
        right, fit = recognised(activity, condition, train), decoded(activity, velocity, train)
        print(f"{name}: the condition of {right} of {np.sum(~train)} test trials, and R² {fit:.2f} for velocity")
    print(f"The hand's velocity: the condition of {recognised(velocity, condition, train)}")

    out.mkdir(parents=True, exist_ok=True)
    post.save(out / "fit.nc")
    figure = mk.plot_trajectories(post, condition[train], bin_width=BIN_WIDTH)
    figure.savefig(out / "reaches.png", dpi=90)
    plt.close(figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the published folder, or an .npz file")
    parser.add_argument("--out", type=Path, default=Path("reaches"), help="a folder for the fit and the picture")
    main(**vars(parser.parse_args()))
