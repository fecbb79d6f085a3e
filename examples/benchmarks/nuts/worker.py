"""One engine on one problem, in a process of its own. Each run's draws and timings go to a file as it ends."""

import importlib
import resource
import sys
import time
from pathlib import Path

import numpy as np

from examples.benchmarks.nuts import problems

if __name__ == "__main__":
    engine, name, data_folder, out, seeds, born = sys.argv[1:]
    module = importlib.import_module(f"examples.benchmarks.nuts.with_{engine}")
    run = module.prepare(name, problems.load(data_folder, name)[0])
    Path(out, "compiled").touch()
    # Our first run loads the kernels from disk, which is what compilation is to the others, so it is made twice.
    for seed in range(0 if engine == "mcmckit" else 1, int(seeds) + 1):
        for mode in module.MODES:
            draws, seconds, gradients, each, summary = run(mode, seed)
            if born:
                summary()
                Path(out, "soonest").write_text(str(time.time() - float(born)))
                born = ""
            # A compiler is a child process too, so the peak covers compilation.
            memory = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
            scored = {f"draws_{parameter}": draws[parameter] for parameter in problems.PARAMETERS[name]}
            if seed:
                np.savez(
                    Path(out, "part.npz"),
                    seconds=seconds,
                    gradients=gradients,
                    each=each,
                    memory=memory / 1024,
                    **scored,
                )
                Path(out, "part.npz").rename(Path(out, f"run-{mode}-{seed}.npz"))
