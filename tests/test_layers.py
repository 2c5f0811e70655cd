"""Imports run one way, and each framework has one importer."""

import ast
import importlib.util

import pytest
from conftest import ROOT

LAYERS = [
    ("optim.__main__", "optim.cli"),
    ("optim.torch", "optim.sklearn", "optim.scipy", "optim.dask"),
    ("optim.linear", "optim.io"),
    ("optim.strategies",),
    ("optim.solve",),
    ("optim.data", "optim.step"),
    ("optim.runtime",),
    ("optim_kernels",),
]
IMPORTERS = {
    **dict.fromkeys(["numba", "llvmlite"], ("optim_kernels",)),
    **dict.fromkeys(["dask", "distributed"], ("optim.dask",)),
    "torch": ("optim.torch",),
    "sklearn": ("optim.sklearn",),
    "scipy.optimize": ("optim.scipy",),
}
MODULES = {
    ".".join(path.relative_to(base).with_suffix("").parts): path
    for base, package in ((ROOT, "optim"), (ROOT / "kernels", "optim_kernels"))
    for path in sorted((base / package).rglob("*.py"))
}


def within(module, package):
    return f"{module}.".startswith(f"{package}.")


def depth(module):
    found = (i for i, layer in enumerate(LAYERS) if any(within(module, name) for name in layer))
    return next(found, None)


def imports(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            source = importlib.util.resolve_name(relative, module.rpartition(".")[0])
            yield from (f"{source}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("module", [name for name in MODULES if name != "optim.__init__"])
def test_imports_run_one_way(module):
    assert depth(module) is not None
    for imported in imports(module):
        assert depth(imported) is None or depth(imported) >= depth(module), imported
        for framework, importers in IMPORTERS.items():
            allowed = any(within(module, importer) for importer in importers)
            assert allowed or not within(imported, framework), imported


def test_the_name_kernels_is_left_to_hugging_face():
    assert not (ROOT / "kernels" / "__init__.py").exists()
