"""One engine on one problem, in a process of its own. Each run's draws and timings go to a file as it ends."""

import importlib
import resource
import sys
import time
from pathlib import Path

import numpy as np

from examples.benchmarks.nuts import problems

if __name__ == "__main__":
    engine, name, data_folder, out, seeds, patience, born = sys.argv[1:]
    module = importlib.import_module(f"examples.benchmarks.nuts.with_{engine}")
    run = module.prepare(name, problems.load(data_folder, name)[0])
    # Our first run loads the kernels from disk, which is what compilation is to the others, so it is not scored.
    # A worker that is stopped in one mode is started again for the others.
    modes = [mode for mode in module.MODES if not Path(out, f"begun-{mode}").exists()]
    for mode in modes:
        Path(out, f"begun-{mode}").touch()
        Path(out, "sampling").write_text("" if mode == modes[-1] else "more")
        deadline, seconds = time.time() + float(patience), 0
        for seed in range(0 if engine == "mcmckit" else 1, int(seeds) + 1):
            if time.time() + 1.2 * seconds > deadline:
                break
            draws, seconds, gradients, each, summary = run(mode, seed)
            if not Path(out, "soonest").exists():
                summary()
                Path(out, "soonest").write_text(str(time.time() - float(born)))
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
