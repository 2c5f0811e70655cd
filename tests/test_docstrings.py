"""Every example in a docstring runs, and every public name is documented."""

import doctest
import importlib
import inspect
import re
import typing

import pytest
from conftest import MODULES

PUBLIC = [
    "optim",
    *(f"optim.{name}" for name in ("torch", "sklearn", "scipy", "dask", "schedules", "losses")),
]
EXTRAS = {"torch", "sklearn", "dask", "distributed", "matplotlib"}


def load(module):
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] in EXTRAS:
            pytest.skip(f"{error.name} is not installed")
        raise


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("optim")


def members(cls):
    """The methods and properties that a class has from our code, by name."""
    found = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        for name in vars(base):
            member = getattr(cls, name, None)
            if is_ours(member.fget if isinstance(member, property) else member):
                found[name] = member
    return found


def documented_things(module):
    """`doctest`'s own finder misses the methods of a class that is known by a shorter name."""
    yield module.__name__, module
    for name, thing in vars(module).items():
        if getattr(thing, "__module__", None) == module.__name__:
            yield name, thing
            if inspect.isclass(thing):
                own = vars(thing).keys() & members(thing).keys()
                yield from ((f"{name}.{each}", getattr(thing, each)) for each in sorted(own))


@pytest.mark.parametrize("name", [name for name in MODULES if name != "optim.__main__"])
def test_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, report = load(name), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    for label, thing in documented_things(module):
        # Each starts with no names, as it does for a user who copies it.
        test = doctest.DocTestParser().get_doctest(thing.__doc__ or "", {}, label, name, None)
        runner.run(test, out=report.append)
    assert not runner.failures, "".join(report)


def missing_arguments(function, text):
    entries = re.findall(r"^ +((?:\*{0,2}\w+, )*\*{0,2}\w+)(?: \(.*\))?:", text, re.M)
    described = set(re.findall(r"\w+", " ".join(entries)))
    return [name for name in inspect.signature(function).parameters if name not in described]


def faults(name, thing):
    text = thing.__doc__ or ""
    if ">>>" not in text:
        yield f"{name} has no example"
    if inspect.isclass(thing):
        # Keywords that classes share are described once, on their base.
        text = "\n".join(base.__doc__ or "" for base in filter(is_ours, thing.__mro__))
        kinds = [each.kind for each in inspect.signature(thing).parameters.values()]
        if inspect.Parameter.VAR_POSITIONAL in kinds:
            yield f"{name} hides its arguments"
        yield from method_faults(name, thing)
    if missing := missing_arguments(thing, text):
        yield f"{name} does not describe {missing}"


def method_faults(owner, cls):
    for name, member in members(cls).items():
        if name.startswith("_") or not inspect.isroutine(member):
            continue
        if getattr(member, "__module__", "").startswith("optim_kernels"):
            continue  # a formula that the class names, and no method
        text = inspect.getdoc(member)
        if not text:
            yield f"{owner}.{name} has no docstring"
        elif missing := [each for each in missing_arguments(member, text) if each != "self"]:
            yield f"{owner}.{name} does not describe {missing}"


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_are_documented(name):
    module = load(name)
    things = {each: getattr(module, each) for each in module.__all__}
    things = {each: thing for each, thing in things.items() if not typing.get_origin(thing)}
    found = [
        fault for each, thing in things.items() if callable(thing) for fault in faults(each, thing)
    ]
    assert not found, "\n".join(found)
