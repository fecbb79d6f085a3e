"""One HTML file that needs nothing else: text, tables and figures. All text is escaped."""

import base64
import contextlib
import html
import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from mcmckit.report.html_tables import table_html
from mcmckit.storage import folder_path, replacing

MOST_ROWS = 200
VECTOR_FORMATS = ("svg", "pdf")
PIXELS_PER_INCH = 92
FEWEST_PIXELS_PER_INCH = 48
"""Below this a figure's text can't be read, so on a phone a wide figure scrolls sideways instead."""
PHONE_PIXELS = 358
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1, h2, p, blockquote, pre, figcaption, table.words td { overflow-wrap: anywhere; }
h1 { line-height: 1.2; font-size: clamp(1.3rem, 4vw, 1.9rem); }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc; font-size: clamp(1.15rem, 3.5vw, 1.5rem); }
div.table, div.picture { overflow-x: auto; }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .8rem; border-bottom: 1px solid #e3e3e3; text-align: right; }
tbody th, thead th:first-child, table.words td, table.words th { text-align: left; }
table:not(.words) td { white-space: nowrap; }
thead th { vertical-align: bottom; }
tbody th { font-weight: normal; }
figure { display: inline-block; vertical-align: top; max-width: 100%; margin: .8rem 0; }
figcaption { color: #555; font-size: .9rem; padding-right: 1rem; }
img { display: block; max-width: 100%; }
pre, blockquote { background: #f5f5f5; padding: .8rem 1rem; margin: 1rem 0; white-space: pre-wrap; }
p.finding { font-size: 1.1rem; border-left: 4px solid #0072b2; padding: .2rem 1rem; margin: .6rem 0; }
p.doubt { color: #a34700; font-weight: bold; }
p.warning { background: #fff3df; border-left: 4px solid #d55e00; padding: .6rem 1rem; }
@media (max-width: 40rem) {
  table, pre { font-size: .75rem; }
  th, td { padding: .15rem .25rem; }
  p.finding, blockquote { font-size: 1rem; }
  figure.wide figcaption::before { content: "Scroll sideways for the whole figure. "; font-style: italic; }
  table.wide thead, table.wide td:empty { display: none; }
  table.wide, table.wide tbody { display: block; }
  table.wide tr { display: flex; flex-wrap: wrap; gap: 0 .8rem; padding: .3rem 0; border-bottom: 1px solid #e3e3e3; }
  table.wide tbody th { flex-basis: 100%; font-weight: bold; overflow-wrap: anywhere; }
  table.wide th, table.wide td { border: 0; padding: 0; }
  table.wide [data-name]::before { content: attr(data-name) " "; color: #666; }
}
"""


class Report:
    """A page that is built from the top down."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.parts: list[str] = []
        self.figures: list[tuple[Figure, str]] = []

    def _add(self, tag: str, text: str, attributes: str = "") -> None:
        self.parts.append(f"<{tag}{attributes}>{html.escape(text)}</{tag}>")

    def heading(self, text: str) -> None:
        self._add("h2", text)

    def paragraph(self, text: str) -> None:
        self._add("p", text)

    @contextlib.contextmanager
    def finding(self, sentences: Iterable[str], cautions: Iterable[str], heading: str = "Finding") -> Iterator[None]:
        """How every report starts: the finding, then the pictures that the block adds, then each reason for doubt."""
        self.heading(heading)
        for sentence in sentences:
            self._add("p", sentence, ' class="finding"')
        if cautions := list(dict.fromkeys(cautions)):
            self._add(
                "p", f"Read the warning{'s' * (len(cautions) > 1)} below before you rely on this.", ' class="doubt"'
            )
        yield
        for caution in cautions:
            self.warning(caution)

    def data(self, sentences: Iterable[str]) -> None:
        """Start the section that follows the finding."""
        self.heading("Data and model")
        for sentence in filter(None, sentences):
            self.paragraph(sentence)

    def warning(self, text: str) -> None:
        self._add("p", text, ' class="warning"')

    def quotation(self, text: str) -> None:
        self._add("blockquote", text)

    def preformatted(self, text: str) -> None:
        self._add("pre", text)

    def table(self, table: pd.DataFrame, words: bool = False) -> None:
        """Add a table. One of `words` is aligned left."""
        self.parts.append(f'<div class="table">{table_html(table.head(MOST_ROWS), words)}</div>')
        if len(table) > MOST_ROWS:
            self.paragraph(f"These are the first {MOST_ROWS} of {len(table)} rows.")

    def figure(self, figure: Figure, caption: str) -> bytes:
        """Add a figure, and return it as the content of a PNG file."""
        self.figures.append((figure, caption))
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130)
        source, text = base64.b64encode(image.getvalue()).decode(), html.escape(caption)
        width, least = (round(figure.get_figwidth() * n) for n in (PIXELS_PER_INCH, FEWEST_PIXELS_PER_INCH))
        picture = (
            f'<img width="{width}" style="min-width: {least}px" alt="{text}" src="data:image/png;base64,{source}">'
        )
        self.parts.append(
            f'<figure class="{"wide" * (least > PHONE_PIXELS)}" style="width: {max(width, PHONE_PIXELS)}px">'
            f'<div class="picture">{picture}</div><figcaption>{text}</figcaption></figure>'
        )
        return image.getvalue()

    def write_figures(self, folder: Path, file_format: str) -> None:
        """Save each figure as a vector file, named by its place in the page and the start of its caption."""
        if file_format not in VECTOR_FORMATS:
            raise ValueError(f"figures must be 'svg' or 'pdf', not {file_format!r}.")
        folder_path("The place for the figures", folder).mkdir(exist_ok=True)
        # Text stays text, so that it can be edited in a drawing program.
        with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}):
            for place, (figure, caption) in enumerate(self.figures, start=1):
                clause = re.split("[.,:] ", caption.lower())[0]
                words = [word for word in re.findall("[a-z0-9]+", clause) if word not in ("the", "a")][:8]
                with replacing(folder / f"{'-'.join([f'{place:02}', *words])[:60]}.{file_format}") as scratch:
                    figure.savefig(scratch, format=file_format, dpi=300)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page, whole or not at all."""
        title = html.escape(self.title)
        head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
        page = f'<!doctype html>\n<html lang="en"><head>{head}<style>{STYLE}</style></head>\n<body><h1>{title}</h1>\n'
        with replacing(path) as scratch:
            scratch.write_text(page + "\n".join(self.parts) + "\n</body></html>\n", encoding="utf-8")
