"""The test cases of the classic BUGS examples, and a way to run one in JAGS.

The examples are in the repository nimble-dev/nimble, under packages/nimble/inst/classic-bugs.
"""

import os
import re
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mcmckit as mk


class Case(NamedTuple):
    """What one test*.cmd script asks of JAGS."""

    script: Path
    model: Path
    data: Path
    inits: Path | None
    modules: list[str]
    monitors: list[str]
    warmup: int
    iterations: int

    @property
    def name(self):
        return f"{self.script.parent.name} {self.script.stem.removeprefix('test')}"

    def load(self):
        inits = mk.read_bugs_data(self.inits) if self.inits else None
        # Some files give initial values to nodes that are deterministic, or that belong to a sister model.
        with warnings.catch_warnings(action="ignore", category=mk.ModelWarning):
            return mk.BugsModel(self.model.read_text(), mk.read_bugs_data(self.data), inits, self.monitors)

    def sample(self, **options):
        """The draws (chain, draw) of each monitored scalar, and the fit."""
        with warnings.catch_warnings(action="ignore", category=mk.SamplingWarning):
            post = mk.sample(self.load(), chains=2, threads=1, progress=False, **options)
        flat = {name: post[name].reshape(*post[name].shape[:2], -1) for name in post.names}
        labels = [(name, k, label.replace(" ", "")) for name in flat for k, label in enumerate(post.labels(name))]
        return {label: flat[name][:, :, k] for name, k, label in labels}, post


def cases(folder, only=()):
    for script in sorted(Path(folder).glob("vol[12]/*/test*.cmd")):
        text = re.sub(r"/\*.*?\*/", "", script.read_text(), flags=re.DOTALL)
        files = {kind: script.with_name(name) for kind, name in re.findall(r'(\w+)\s+in\s+"?([^"\s]+)', text)}
        case = Case(
            script,
            files["model"],
            files["data"],
            files.get("inits", files.get("parameters")),
            re.findall(r"load (\w+)", text),
            re.findall(r"monitor\s+([\w.]+(?:\[.*?\])?)", text),
            *map(int, re.findall(r"update\s+(\d+)", text)),
        )
        if not only or case.name in only or script.parent.name in only:
            yield case


def find_jags():
    """JAGS on the PATH, or beside the peers' interpreter."""
    beside = Path(os.environ.get("MCMCKIT_PEER_PYTHON", "")).parent
    return shutil.which("jags") or shutil.which("jags", path=beside)


def run_jags(case, warmup, iterations, thin=1):
    """The draws of two chains, and the CPU seconds until they were made: writing them out is not counted.

    The seconds come from Linux's /proc.
    """
    with tempfile.TemporaryDirectory() as scratch:
        lines = [*(f"load {module}" for module in case.modules), f'model in "{case.model.resolve()}"']
        lines += [f'data in "{case.data.resolve()}"', "compile, nchains(2)"]
        if case.inits:
            # JAGS refuses the initial value that ice gives to its deterministic tau.
            text = case.inits.read_text()
            Path(scratch, "inits.R").write_text(text.replace('"tau" <- 1\n', "") if case.name == "ice 1" else text)
            lines.append('parameters in "inits.R"')
        lines += ["initialize", f"update {warmup}", *(f"monitor {name}, thin({thin})" for name in case.monitors)]
        lines += [f"update {iterations}", "system cat /proc/$PPID/schedstat > nanoseconds", "coda *", "exit", ""]
        Path(scratch, "run.cmd").write_text("\n".join(lines))
        run = subprocess.run([find_jags(), "run.cmd"], cwd=scratch, input="", capture_output=True, text=True)
        if not Path(scratch, "CODAindex.txt").exists():
            raise RuntimeError(f"JAGS failed on {case.name}:\n{run.stdout}{run.stderr}")
        return read_coda(scratch), int(Path(scratch, "nanoseconds").read_text().split()[0]) / 1e9


def read_coda(folder):
    chains = np.array([np.loadtxt(path)[:, 1] for path in sorted(Path(folder).glob("CODAchain*.txt"))])
    index = map(str.split, Path(folder, "CODAindex.txt").read_text().splitlines())
    return {label: chains[:, int(first) - 1 : int(last)] for label, first, last in index}


def least_ess(draws):
    """The least bulk ESS of the scalars that vary."""
    return min(float(mk.ess(x)) for x in draws.values() if np.ptp(x) > 0)
