"""The disk cache of compiled kernels.

Numba's own cache goes stale when an inlined function in another file changes, raises when it cannot
write or read, and lets two processes that fill one index claim the same data file. Here each kernel
and signature has a file of its own, replaced atomically and sealed with a hash of its contents and
of every kernel source, so a stale or damaged file is only a miss.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

import optim_kernels

_PACKAGE = Path(optim_kernels.__file__).parent
_SEAL_BYTES = hashlib.sha256().digest_size


@functools.cache
def _sources_digest() -> bytes:
    sources = sorted(_PACKAGE.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


@functools.cache
def _folder() -> Path | None:
    """The first writable one of NUMBA_CACHE_DIR, __pycache__ and the user's cache folder."""
    for folder in _candidates():
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


def _candidates() -> Iterator[Path]:
    # Two installations that shared a folder would keep replacing each other's files.
    own = hashlib.sha256(os.fsencode(_PACKAGE)).hexdigest()[:16]
    if numba.config.CACHE_DIR:
        yield Path(numba.config.CACHE_DIR, f"optim-{own}")
    yield _PACKAGE / "__pycache__"
    import platformdirs

    yield platformdirs.user_cache_path("optim") / own


def _seal(payload: bytes) -> bytes:
    return hashlib.sha256(_sources_digest() + payload).digest()


class KernelCache(caching.NullCache):
    """Stands in for a dispatcher's cache. `name` must identify the code, closure included."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        folder = _folder()
        if folder is None:
            return None
        versions = (sys.version, numba.__version__, np.__version__, numba.config.BOUNDSCHECK)
        key = repr((self._name, str(signature), codegen.magic_tuple(), versions))
        return folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes() if path else b""
        except OSError:
            return None
        seal, payload = stored[:_SEAL_BYTES], stored[_SEAL_BYTES:]
        if seal != _seal(payload):
            return None
        # Numba would first import its whole compiler, which loading does not need.
        needs_runtime, reduced = pickle.loads(payload)
        if needs_runtime:
            rtsys.initialize(context)
        return compiler.CompileResult._rebuild(context, *reduced)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        path = self._path(signature, compiled.codegen)
        if path is None or compiled.library.has_dynamic_globals:
            return
        needs_runtime = "@NRT_" in compiled.library.get_llvm_str()
        payload = serialize.dumps((needs_runtime, compiled._reduce()))
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(_seal(payload) + payload)
                os.replace(draft, path)
            finally:
                draft.unlink(missing_ok=True)
