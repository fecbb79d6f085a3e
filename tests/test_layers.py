import ast

import pytest

import mcmckit as mk
from tests.harness import ROOT, run_python

LAYERS = [
    ["numerics"],
    ["diagnostics", "storage"],
    ["interface", "posterior"],
    ["samplers", "graph"],
    ["sampling"],
    ["models"],
    ["workflow"],
    ["io"],
    ["report"],
    ["cli", "__main__"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("mcmckit."))


def test_imports_point_down_the_layers():
    package = ROOT / "mcmckit"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for part in imported_parts(path):
            assert HEIGHT[part] <= HEIGHT[own], f"{path} imports {part}"


def test_importing_the_package_loads_nothing_heavy():
    run_python("import sys, mcmckit; assert not {'numpy', 'numba', 'pandas', 'matplotlib'} & set(sys.modules)")


@pytest.mark.parametrize("name", mk.__all__)
def test_every_public_name_exists_and_is_documented(name):
    assert getattr(mk, name).__doc__


def test_no_kernel_calls_isfinite():
    # Numba writes it as x - x == 0, which a kernel's freedom to reorder sums folds to True.
    for path in (ROOT / "mcmckit").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef) and "kernel" in map(ast.unparse, node.decorator_list):
                assert ".isfinite(" not in ast.unparse(node), f"{path}: {node.name} should use elementary.is_finite"
