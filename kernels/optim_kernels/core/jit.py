"""The decorators that compile things, and the options they share.

Nothing here compiles before its first call. Compiled code neither allocates nor counts references:
callers pass all the memory in. Arithmetic is plain IEEE unless a kernel asks for `SUMS`.

Write `x * x` and not `x ** 2`. Numba compiles an integer power once, with the options of whichever
kernel asks first, so its rounding would depend on the order in which kernels were compiled.
"""

import functools
import hashlib
from collections.abc import Callable
from typing import Any

import numba
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import overload, register_jitable

from .cache import KernelCache

Function = Callable[..., Any]

# Lets sums vectorise. Full fastmath would also break the tests for NaN and infinity.
SUMS: dict[str, Any] = {"fastmath": {"reassoc", "contract"}}
_OPTIONS = {"error_model": "numpy", "_nrt": False, "fastmath": False}


def _name(function: Function, variant: Any) -> str:
    """Give a closure a name of its own, or the linker mixes up cached ones that share a name."""
    if variant is not None:
        function.__qualname__ += "_" + hashlib.sha256(repr(variant).encode()).hexdigest()[:16]
    return f"{function.__module__}.{function.__qualname__}"


def is_ours(*functions: Function) -> bool:
    """Whether the cache's seal covers the source of all these functions."""
    return all(function.__module__.startswith("optim_kernels.") for function in functions)


def kernel(
    function: Function | None = None, *, variant: Any = None, cache: bool = True, **options: Any
) -> Any:
    """An entry point for Python. It runs without the GIL."""
    if function is None:
        return functools.partial(kernel, variant=variant, cache=cache, **options)
    name = _name(function, variant)
    options = {**_OPTIONS, "nogil": True, "no_cfunc_wrapper": True, **options}
    dispatcher = numba.njit(**options)(function)
    if cache:
        dispatcher._cache = KernelCache(name)
    return dispatcher


def helper(function: Function | None = None, *, variant: Any = None, **options: Any) -> Any:
    """A function for kernels to call. From Python it runs as plain Python."""
    if function is None:
        return functools.partial(helper, variant=variant, **options)
    _name(function, variant)
    return register_jitable(**{**_OPTIONS, "no_cfunc_wrapper": True, **options})(function)


def inlined(function: Function) -> Any:
    """A helper whose source is inlined into its caller, which lets it return views of arrays."""
    return numba.njit(inline="always")(function)


def by_type(choose: Function) -> Any:
    """A helper whose body `choose` returns at compile time, given the types of the arguments."""

    def compiled_only(*arguments: Any) -> Any:
        raise TypeError(f"{choose.__name__} can only be called from compiled code")

    compiled_only.__name__ = compiled_only.__qualname__ = choose.__name__
    options = {**_OPTIONS, **SUMS, "no_cfunc_wrapper": True, "forceinline": True}
    overload(compiled_only, jit_options=options, strict=False)(choose)
    return compiled_only


_callbacks: list[Any] = []  # keeps the code behind each address alive


def callback(function: Function, *, variant: Any = None, cache: bool = True, **options: Any) -> int:
    """Compile a function of int64s that returns one, and give its address for `memory.call`.

    A loop that reaches its body by address is compiled once, however many bodies there are.
    """
    name = _name(function, variant)
    signature = ((types.int64,) * function.__code__.co_argcount, types.int64)
    compiled = CFunc(function, signature, locals={}, options={**_OPTIONS, **options})
    if cache:
        compiled._cache = KernelCache(name)
    compiled.compile()
    _callbacks.append(compiled)
    return int(compiled.address)
