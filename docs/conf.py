"""The site's configuration. Build it with `sphinx-build -W docs build/site`.

The pages are this folder's Markdown files, and the end of index.md lists them. The lessons' pages and the API
reference are written into `generated/` at the start of each build.
"""

import inspect
import os
import re
import typing
from pathlib import Path

import jupytext

import mcmckit as mk
from mcmckit.graph.elementwise import Elementwise

project = "mcmckit"
release = mk.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx-mathjax-offline"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
default_role = "literal"
smartquotes = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_google_docstring = False
napoleon_use_ivar = True
# Otherwise a word in a type, such as "names", becomes a link to any attribute of that name.
napoleon_use_param = False
add_module_names = False
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_title = f"mcmckit {release}"
html_show_copyright = html_copy_source = False
html_static_path = html_css_files = ["style.css"]

DOCS = Path(__file__).resolve().parent
GENERATED = DOCS / "generated"
# A name goes in the section of the longest match to its module.
SECTIONS = {
    "models.regression": "Regression and group comparisons",
    "models.spikes": "Stepping and ramping",
    "models.encoding": "Encoding models",
    "models.states": "Hidden states",
    "models.population": "Populations",
    "models.fmri": "fMRI",
    "models.bugs": "BUGS models",
    "models.conjugate": "Conjugate models",
    "models": "Models of your own",
    "graph.graph": "Models of your own",
    "graph.distributions": "Distributions",
    "graph": "Functions of expressions",
    "sampling": "Sampling",
    "samplers": "Sampling",
    "posterior": "The posterior",
    "diagnostics": "Diagnostics",
    "workflow": "Checking, comparing and predicting",
    "report": "Plots and reports",
    "io": "Reading data",
    "recordings": "Reading data",
    "interface": "Extending mcmckit",
    "graph.supports": "Extending mcmckit",
    "graph.distributions.base": "Extending mcmckit",
}


def reference_entry(name):
    """A public name's section, and the directive that documents it."""
    thing = getattr(mk, name)
    if typing.get_origin(thing) is typing.Annotated:
        text = inspect.cleandoc(thing.__doc__ or "").replace("\n", "\n   ")
        return SECTIONS["interface"], f".. py:data:: mcmckit.{name}\n\n   {text}\n"
    home = max((home for home in SECTIONS if f"{thing.__module__}.".startswith(f"mcmckit.{home}.")), key=len)
    if inspect.isclass(thing):
        return SECTIONS[home], f".. autoclass:: mcmckit.{name}\n   :members:\n"
    arguments = f"({', '.join('abc'[: len(thing.derivatives)])})" if isinstance(thing, Elementwise) else ""
    return SECTIONS[home], f".. autofunction:: mcmckit.{name}{arguments}\n"


def reference_pages():
    entries = [reference_entry(name) for name in mk.__all__]
    for number, title in enumerate(dict.fromkeys(SECTIONS.values())):
        if directives := [directive for section, directive in entries if section == title]:
            name = re.sub(r"\W+", "-", title.lower())
            yield f"reference/{number:02}-{name}.rst", "\n".join([title, "=" * len(title), "", *directives])


def lesson_pages():
    for script in sorted((DOCS.parent / "examples/lessons").glob("*.py")):
        notebook = jupytext.read(script)
        notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
        cells = [c.source if c.cell_type == "markdown" else f"```python\n{c.source}\n```" for c in notebook.cells]
        title, _, text = "\n\n".join(cells).partition("\n")
        download = f"To see its figures, run this lesson as a [notebook]({script.stem}.ipynb)."
        yield f"lessons/{script.stem}.md", f"{title}\n\n{download}\n{text}\n"
        yield f"lessons/{script.stem}.ipynb", jupytext.writes(notebook, "ipynb")


def generate(app):
    changelog = (DOCS.parent / "CHANGELOG.md").read_text(encoding="utf-8")
    changelog = changelog.replace("](docs/", "](../").replace("](README.md)", "](../index.md)")
    pages = [*reference_pages(), *lesson_pages(), ("changelog.md", changelog)]
    texts = {GENERATED / name: text for name, text in pages}
    for path in set(GENERATED.rglob("*.*")) - set(texts):
        path.unlink()
    for path, text in texts.items():
        # Sphinx reads a page again if it was written again.
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


def link_to_generated_pages(app, page, source):
    """As a plain file, a page links to a lesson's script. On the site, the link leads to the lesson's page."""
    generated = Path(os.path.relpath(GENERATED, (DOCS / page).parent)).as_posix()
    text = re.sub(r"\]\((?:\.\./)+examples/lessons/(\w+)\.py\)", rf"]({generated}/lessons/\1.md)", source[0])
    source[0] = re.sub(r"\]\((?:\.\./)+CHANGELOG\.md", f"]({generated}/changelog.md", text)


def setup(app):
    app.connect("builder-inited", generate)
    app.connect("source-read", link_to_generated_pages)
