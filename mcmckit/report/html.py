"""One HTML file that needs nothing else: text, tables and figures. All text is escaped."""

import base64
import html
import io
import os
import re
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from mcmckit.report.text import number, with_safe_digits
from mcmckit.storage import folder_path, replacing

MOST_ROWS = 200
VECTOR_FORMATS = ("svg", "pdf")
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1, p, blockquote, pre { overflow-wrap: anywhere; }
h1 { line-height: 1.2; font-size: clamp(1.3rem, 4vw, 1.9rem); }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ccc; }
div.table { overflow-x: auto; }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; }
th, td { padding: .15rem .8rem; border-bottom: 1px solid #e3e3e3; text-align: right; }
tbody th, thead th:first-child, table.words td, table.words th { text-align: left; }
table:not(.words) td, table:not(.words) tbody th { white-space: nowrap; }
tbody th { font-weight: normal; }
figure { margin: 1.2rem 0; }
figcaption { color: #555; font-size: .9rem; }
img { max-width: 100%; }
pre, blockquote { background: #f5f5f5; padding: .8rem 1rem; margin: 1rem 0; white-space: pre-wrap; }
p.finding { font-size: 1.1rem; border-left: 4px solid #0072b2; padding: .2rem 1rem; margin: .6rem 0; }
p.warning { background: #fff3df; border-left: 4px solid #d55e00; padding: .6rem 1rem; }
@media (max-width: 40rem) { table { font-size: .8rem; } th, td { padding: .15rem .35rem; } }
"""


class Report:
    """A page that is built from the top down."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.parts: list[str] = []
        self.figures: list[tuple[Figure, str]] = []

    def extend(self, other: "Report") -> None:
        """Add sections that had to be worked out ahead of their place."""
        self.parts += other.parts
        self.figures += other.figures

    def _add(self, tag: str, text: str, attributes: str = "") -> None:
        self.parts.append(f"<{tag}{attributes}>{html.escape(text)}</{tag}>")

    def heading(self, text: str) -> None:
        self._add("h2", text)

    def paragraph(self, text: str) -> None:
        self._add("p", text)

    def finding(self, text: str) -> None:
        self._add("p", text, ' class="finding"')

    def warning(self, text: str) -> None:
        self._add("p", text, ' class="warning"')

    def quotation(self, text: str) -> None:
        self._add("blockquote", text)

    def preformatted(self, text: str) -> None:
        self._add("pre", text)

    def table(self, table: pd.DataFrame, words: bool = False) -> None:
        """Add a table. One of `words` is aligned left."""
        shown = with_safe_digits(table.head(MOST_ROWS)).rename_axis(None)
        with pd.option_context("display.max_colwidth", None):
            cells = shown.to_html(border=0, float_format=number, na_rep="", classes="words" if words else None)
        self.parts.append(f'<div class="table">{cells}</div>')
        if len(table) > MOST_ROWS:
            self.paragraph(f"These are the first {MOST_ROWS} of {len(table)} rows.")

    def figure(self, figure: Figure, caption: str) -> bytes:
        """Add a figure, and return it as the content of a PNG file."""
        self.figures.append((figure, caption))
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=130)
        source, text = base64.b64encode(image.getvalue()).decode(), html.escape(caption)
        width = round(figure.get_figwidth() * 92)
        picture = f'<img width="{width}" alt="{text}" src="data:image/png;base64,{source}">'
        self.parts.append(f"<figure>{picture}<figcaption>{text}</figcaption></figure>")
        return image.getvalue()

    def write_figures(self, folder: Path, file_format: str) -> None:
        """Save each figure as a vector file, named by its place in the page and the start of its caption."""
        if file_format not in VECTOR_FORMATS:
            raise ValueError(f"figures must be 'svg' or 'pdf', not {file_format!r}.")
        folder_path("The place for the figures", folder).mkdir(exist_ok=True)
        # Text stays text, so that it can be edited in a drawing program.
        with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}):
            for place, (figure, caption) in enumerate(self.figures, start=1):
                words = re.findall("[a-z0-9]+", caption.lower().partition(". ")[0])[:5]
                with replacing(folder / f"{'-'.join([f'{place:02}', *words])[:60]}.{file_format}") as scratch:
                    figure.savefig(scratch, format=file_format, dpi=300)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page, whole or not at all."""
        title = html.escape(self.title)
        head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
        page = f'<!doctype html>\n<html lang="en"><head>{head}<style>{STYLE}</style></head>\n<body><h1>{title}</h1>\n'
        with replacing(path) as scratch:
            scratch.write_text(page + "\n".join(self.parts) + "\n</body></html>\n", encoding="utf-8")
