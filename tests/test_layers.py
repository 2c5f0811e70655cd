"""Imports run one way and in no cycle, and each framework has one importer.

Imports inside functions, under TYPE_CHECKING and by `importlib.import_module` count too.
"""

import ast
import graphlib
import importlib.util

import pytest
from conftest import MODULES, ROOT

# A module may import from its own layer and from those below. The longest name that fits applies.
LAYERS = [
    ("optim.__main__", "optim.cli"),
    ("optim",),
    ("optim.backends", "optim.torch", "optim.sklearn", "optim.scipy"),
    ("optim.dask",),
    ("optim.losses", "optim.io.model_file"),
    ("optim.linear",),
    ("optim.schedules", "optim.io.checkpoint"),
    ("optim.strategies",),
    ("optim.solve",),
    ("optim.data", "optim.step", "optim.io"),
    ("optim.runtime",),
    ("optim_kernels",),
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
IMPORTERS = {
    **dict.fromkeys(["numba", "llvmlite"], "optim_kernels"),
    **dict.fromkeys(["dask", "distributed"], "optim.dask"),
    "torch": "optim.torch",
    "sklearn": "optim.sklearn",
    "scipy.optimize": "optim.scipy",
}


def within(module, package):
    return f"{module}.".startswith(f"{package}.")


def closest(name, known):
    """The longest of the known names that is this one or a package around it."""
    return max((each for each in known if within(name, each)), key=len, default=None)


def imports_in(source, package):
    """The full name of everything that this source imports, anywhere."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{origin}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Call) and is_importer(node.func):
            assert isinstance(node.args[0], ast.Constant), f"cannot follow {ast.unparse(node)}"
            yield importlib.util.resolve_name(node.args[0].value, package)


def is_importer(function):
    return ast.unparse(function).rpartition(".")[2] in ("import_module", "__import__")


def imports(module):
    path = MODULES[module]
    package = module if path.stem == "__init__" else module.rpartition(".")[0]
    return list(imports_in(path.read_text("utf-8"), package))


def own_imports(module):
    return {closest(name, MODULES) for name in imports(module)} - {None, module}


@pytest.mark.parametrize("module", MODULES)
def test_imports_run_one_way(module):
    place = closest(module, DEPTHS)
    assert place != "optim" or module == "optim", "give it a layer"
    for imported in own_imports(module):
        assert DEPTHS[closest(imported, DEPTHS)] >= DEPTHS[place], imported


@pytest.mark.parametrize("framework", IMPORTERS)
def test_a_framework_has_one_importer(framework):
    users = [each for each in MODULES if any(within(name, framework) for name in imports(each))]
    assert users
    assert [user for user in users if not within(user, IMPORTERS[framework])] == []


def test_there_is_no_cycle():
    graph = {module: own_imports(module) for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from .. import dask",
        "if TYPE_CHECKING:\n    import optim.dask",
        "def f():\n    return importlib.import_module('optim.dask').DaskDataset",
        "import_module('..dask', __package__)",
    ],
)
def test_deferred_imports_are_seen(source):
    assert list(imports_in(source, "optim.data")) == ["optim.dask"]


def test_importing_optim_loads_no_extra(python):
    loaded = python("import sys, optim; print(*sys.modules)").split()
    assert {"dask", "torch", "sklearn", "pandas", "scipy.optimize"}.isdisjoint(loaded)


def test_dask_rows_need_no_import_of_optim_dask(python):
    pytest.importorskip("dask")
    data = "optim.Dataset(dask.array.ones((5, 2), chunks=3))"
    assert python(f"import dask.array, optim; print({data}.gather(len))") == "[3, 2]"


def test_the_name_kernels_is_left_to_hugging_face():
    assert not (ROOT / "kernels" / "__init__.py").exists()
