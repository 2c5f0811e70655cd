"""The container of our model and checkpoint files: an .npz of plain arrays with a JSON header."""

import contextlib
import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

FilePath = str | os.PathLike[str]

# A nest of dicts, lists, tuples, plain values and arrays. Its reader knows which.
Content = Any

FORMAT_VERSION = 1
_HEADER = "header.json"
_NAME_LENGTH = 100  # of the target's name in a draft's, which file systems limit to 255 bytes


def check_writable(path: FilePath) -> Path:
    """The file that writing to `path` replaces, or an error that says why it cannot."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist")
    if not os.access(target.parent, os.W_OK):
        raise PermissionError(f"cannot write {path}: its folder is read-only")
    return target


@contextlib.contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """Write a file beside `path` that takes its place only once it is whole and on disk."""
    target = check_writable(path)
    draft = target.with_name(f".{target.name[:_NAME_LENGTH]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def write_archive(path: FilePath, kind: str, content: object) -> None:
    """Store a nest of dicts, lists, tuples, plain values and numeric arrays."""
    arrays: list[np.ndarray] = []
    header = {"format": f"optim {kind}", "version": FORMAT_VERSION}
    text = json.dumps({**header, "content": _encode(content, arrays)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, text)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_archive(path: FilePath, kind: str) -> Content:
    """What `write_archive` stored. Any other file raises ValueError."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if any(member.compress_type for member in archive.infolist()):
                    raise ValueError("it is compressed inside")
                header = json.loads(archive.read(_HEADER))
                found, version = header["format"], header["version"]
                if (found, version) == (f"optim {kind}", FORMAT_VERSION):
                    return _decode(header["content"], archive)
        except Exception as error:  # zipfile and NumPy raise a dozen types for damage
            raise ValueError(f"{path} is damaged, or is no optim {kind}: {error}") from error
    if found != f"optim {kind}":
        raise ValueError(f"{path} is an {found}, not an optim {kind}")
    raise ValueError(
        f"{path} has format version {version}, and this optim reads {FORMAT_VERSION}; upgrade optim"
    )


def _encode(value: object, arrays: list[np.ndarray]) -> object:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, Mapping):
        return {"dict": [[_encode(key, arrays), _encode(v, arrays)] for key, v in value.items()]}
    if isinstance(value, list | tuple):
        items = [_encode(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"cannot store {value!r}: use strings, numbers and arrays")


def _decode(value: object, archive: zipfile.ZipFile) -> Content:
    if isinstance(value, list):
        return [_decode(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, inner),) = value.items()
    if tag != "array":
        return {"dict": dict, "tuple": tuple}[tag](_decode(inner, archive))
    with archive.open(f"{inner}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        if member.read(1):  # reaching the end is what checks the CRC
            raise ValueError("an array is longer than its header says")
    return array
