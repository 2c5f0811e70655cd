"""Nested dicts and lists of arrays, as flat lists with a name for each leaf."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

# Dicts, lists and tuples of arrays, to any depth. Only the user knows the form.
Nest: TypeAlias = Any
Path = tuple[Hashable, ...]


class Place(NamedTuple):
    """Where a leaf is."""

    name: Hashable
    container: Nest
    key: Any  # of a dict, or an index

    @property
    def value(self) -> object:
        return self.container[self.key]

    def require_assignable(self) -> None:
        if not isinstance(self.value, np.ndarray) and not hasattr(self.container, "__setitem__"):
            raise TypeError(f"parameter {self.name!r} is a float in a container that cannot change")

    def assign(self, new: np.ndarray) -> None:
        """Write into an array, or replace a scalar by one of its own type."""
        old = self.container[self.key]
        if isinstance(old, np.ndarray):
            old[...] = new
        else:
            self.container[self.key] = type(old)(new)


def _is_branch(node: Nest) -> bool:
    return isinstance(node, Mapping | list | tuple)


def _keys(node: Nest) -> list[Hashable]:
    return list(node) if isinstance(node, Mapping) else list(range(len(node)))


def label(name: Hashable) -> str:
    """A leaf's name as text: the path ("layers", 0, "w") reads "layers.0.w"."""
    return ".".join(map(str, name)) if isinstance(name, tuple) else str(name)


def map_leaves(function: Callable[[Hashable, object], object], node: Nest, path: Path = ()) -> Nest:
    """The same nest, with `function(name, leaf)` in place of each leaf."""
    if not _is_branch(node):
        return function(path[0] if len(path) == 1 else path, node)
    children = {key: map_leaves(function, node[key], (*path, key)) for key in _keys(node)}
    if isinstance(node, Mapping):
        return children
    return getattr(type(node), "_make", type(node))(children.values())


class Tree:
    """The form of a nest. A leaf at the top is named by its key, a deeper one by its path."""

    def __init__(self, node: Nest, path: Path = ()) -> None:
        if not _is_branch(node):
            raise TypeError(f"the parameters must be a dict or list of arrays, not {type(node)}")
        self._path, self._keys = path, _keys(node)
        self._is_mapping = isinstance(node, Mapping)
        self._branches = {
            key: Tree(node[key], (*path, key)) for key in self._keys if _is_branch(node[key])
        }
        self._leaves = [key for key in self._keys if key not in self._branches]
        self._is_flat_dict = self._is_mapping and not self._branches
        self.names = [place.name for place in self.places(node)]
        if not path and len(set(self.names)) < len(self.names):
            raise ValueError("a tuple key has the same name as the path to a nested parameter")

    def _name(self, key: Hashable) -> Hashable:
        return (*self._path, key) if self._path else key

    def places(self, node: Nest) -> Iterator[Place]:
        """Each leaf's name, container and key."""
        for key in self._leaves:
            yield Place(self._name(key), node, key)
        for key, branch in self._branches.items():
            yield from branch.places(node[key])

    def operands(self, params: Nest, grads: Nest) -> list[object] | None:
        """The parameters followed by their gradients, or None if the nest has changed."""
        if self._is_flat_dict and type(params) is dict and type(grads) is dict:
            keys = self._keys
            if list(params) != keys:
                return None
            if list(grads) == keys:
                return [*params.values(), *grads.values()]
        leaves: list[object] = []
        gradients: list[object] = []
        return leaves + gradients if self._gather(params, grads, leaves, gradients) else None

    def _gather(
        self, params: Nest, grads: Nest, leaves: list[object], gradients: list[object]
    ) -> bool:
        if self._is_mapping:
            if (type(params) is not dict and not isinstance(params, Mapping)) or (
                list(params) != self._keys
            ):
                return False
        elif not isinstance(params, list | tuple) or len(params) != len(self._keys):
            return False
        if grads is None and self._path:
            grads = dict.fromkeys(self._keys)  # None freezes a whole branch
        key = None
        try:
            for key in self._leaves:
                leaves.append(params[key])
                gradients.append(grads[key])
            children = []
            for key, branch in self._branches.items():
                children.append((branch, params[key], grads[key]))
        except (KeyError, IndexError, TypeError):
            name = self._name(key)
            raise KeyError(f"no gradient for {name!r}; pass None to freeze a key") from None
        return all(branch._gather(p, g, leaves, gradients) for branch, p, g in children)
