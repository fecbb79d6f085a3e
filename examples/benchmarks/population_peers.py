"""The peers' side of `population.py`. It runs in their interpreter, and needs only NumPy and the peer.

python population_peers.py JOB FOLDER reads FOLDER/problem.npz, and writes FOLDER/result.npz.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np


def tensorly_cp(counts, rank, mask=None, iterations=None):
    import tensorly
    from tensorly.decomposition import non_negative_parafac

    options = {} if iterations is None else {"n_iter_max": int(iterations), "init": "random", "tol": 0}
    if mask is not None:
        counts, options["mask"] = counts * mask, mask.astype(float)
    started = time.process_time()
    fit = non_negative_parafac(counts.astype(float), int(rank), random_state=0, **options)
    return {"seconds": time.process_time() - started, "rates": tensorly.cp_to_tensor(fit)}


def sklearn_nmf(counts, rank, repeats, converge=False):
    from sklearn.decomposition import NMF

    options, times = {"tol": 1e-6, "max_iter": 20_000} if converge else {}, []
    for _ in range(int(repeats)):
        model = NMF(int(rank), beta_loss="kullback-leibler", solver="mu", random_state=0, **options)
        started = time.process_time()
        rows = model.fit_transform(counts.astype(float))
        times.append(time.process_time() - started)
    return {"seconds": np.median(times), "rates": rows @ model.components_}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, folder = {"tensorly": tensorly_cp, "sklearn": sklearn_nmf}[sys.argv[1]], Path(sys.argv[2])
    np.savez(folder / "result.npz", **job(**np.load(folder / "problem.npz")))
