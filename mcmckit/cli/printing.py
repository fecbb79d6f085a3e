"""What a command prints, in the order of its report: the finding, any reason to doubt it, the data, the estimates."""

import math
import warnings
from collections.abc import Iterable

import mcmckit as mk
from mcmckit.report import findings
from mcmckit.report.text import Ropes, as_text, estimates

LONGEST_PRINTED = 20


def warn(problems: Iterable[str]) -> None:
    """Write warnings to the standard error, where those of reading and of sampling go."""
    for problem in problems:
        warnings.warn(problem, mk.ModelWarning, stacklevel=2)


def print_opening(found: Iterable[str], data: Iterable[str], warned: bool, cautions: Iterable[str] = ()) -> None:
    """Print what a report starts with. `warned` says whether there were warnings about the fit."""
    doubts = ["Read the warnings above before you rely on this."] * warned + list(cautions)
    for lines in (found, doubts, data):
        if text := "\n".join(filter(None, lines)):
            print(text, end="\n\n")


def print_finding(
    posterior: mk.Posterior, ropes: Ropes | None = None, about: str = "", asked: Iterable[str] = ()
) -> None:
    """Print the opening of the report on one fit."""
    data = [" ".join(findings.data_in_words(posterior)), about]
    print_opening(
        findings.findings(posterior, ropes, asked), data, bool(posterior.problems()), findings.cautions(posterior)
    )


def print_summary(posterior: mk.Posterior, ropes: Ropes | None = None, before_effects: Iterable[str] = ()) -> None:
    """Print the main estimates, then any other results, and last each group's effects. Long arrays are only named."""
    main, later = findings.main_and_effects(posterior)
    print(as_text(estimates(posterior.summary(main), ropes=ropes)), *before_effects, sep="\n\n")
    if short := [name for name in later if math.prod(posterior.shape(name)) <= LONGEST_PRINTED]:
        print(f"\n{as_text(estimates(posterior.summary(short), ropes=ropes))}")
    if long := [name for name in later if name not in short]:
        print(f"\nThese are too long to print, and --out writes them to summary.csv: {', '.join(long)}")
