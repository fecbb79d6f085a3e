"""A table as HTML. One that is too wide for a phone names each of its cells, so that it can be shown row by row."""

import html
import itertools
import re

import pandas as pd

from mcmckit.report.text import number, with_safe_digits

PHONE_CHARACTERS = 47


def table_html(table: pd.DataFrame, words: bool) -> str:
    """A table of numbers, or of `words`, which wrap. All text is escaped."""
    truths = {name: table[name].map({True: "yes", False: "no"}) for name in table.select_dtypes(bool)}
    shown = with_safe_digits(table).assign(**truths).rename_axis(index=None, columns=table.index.name)
    with pd.option_context("display.max_colwidth", None):
        head, _, body = shown.to_html(border=0, float_format=number, na_rep="").partition("</thead>")
    kind = "words" if words else "wide" if _width(shown, re.findall("<td>(.*)</td>", body)) > PHONE_CHARACTERS else ""
    if kind == "wide":
        names = itertools.cycle(html.escape(str(name)) for name in shown.columns)
        body = re.sub("<td>", lambda _: f'<td data-name="{next(names)}">', body)
        body = body.replace("<th>", f'<th data-name="{html.escape(str(table.index.name or ""))}">')
    return head.replace("dataframe", kind, 1).replace("_", "_<wbr>") + "</thead>" + body


def _width(table: pd.DataFrame, cells: list[str]) -> float:
    """About how many characters a row needs. Names wrap at spaces, and the headings, in bold, at underscores too."""
    count = len(table.columns)
    headings = [1.15 * max(map(len, re.split("[ _]", str(name)))) for name in [*table.columns, table.index.name]]
    longest = [max(map(len, cells[column::count]), default=0) for column in range(count)]
    longest.append(max((len(word) for label in table.index for word in str(label).split()), default=0))
    return sum(max(pair) + 1 for pair in zip(headings, longest))
