"""torch's tensors, threads and process groups, as a plan needs them."""

import functools
import inspect
import math
import os
import sys
from typing import TypeAlias

import numpy as np
import torch

from optim.runtime.threads import OpenMPTeam
from optim.step.operands import Framework, Measures
from optim_kernels.step.binding import dlpack_reader
from optim_kernels.step.storage import BFLOAT16

ProcessGroup: TypeAlias = "torch.distributed.ProcessGroup"

FLOATS = (torch.float32, torch.float64, torch.bfloat16)
CODES = (torch.int8, torch.uint8)  # of state in a block format
_TYPESTRS = dict(zip(FLOATS + CODES, ("<f4", "<f8", "<u2", "|i1", "|u1"), strict=True))


def check(tensor: torch.Tensor, what: str, dtypes: tuple[torch.dtype, ...] = FLOATS) -> None:
    if tensor.device.type != "cpu":
        raise ValueError(f"{what} is on {tensor.device}; optim.torch steps CPU tensors only")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{what} has dtype {tensor.dtype}; use float32, float64 or bfloat16")
    if tensor.layout != torch.strided or tensor.is_neg() or _overrides_dispatch(tensor):
        raise TypeError(f"{what} is not a plain dense tensor with memory of its own")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        raise ValueError(f"the storage of {what} has been freed")


def _overrides_dispatch(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def as_array(operand: object) -> object:
    """An array over a tensor's own memory. Anything else is returned as it is."""
    return array_of(operand) if isinstance(operand, torch.Tensor) else operand


def array_of(tensor: torch.Tensor) -> np.ndarray:
    tensor = tensor.detach()
    # `tensor.numpy()` would forbid resizing the storage for good.
    array = np.asarray(_Exported(tensor))
    return array.view(BFLOAT16) if tensor.dtype == torch.bfloat16 else array


class _Exported:
    """Describes a tensor to NumPy, and keeps its memory alive."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, size = tensor, tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr() or id(self), False),  # an empty tensor has no address
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * size for stride in tensor.stride()),
            "typestr": _TYPESTRS[tensor.dtype],
        }


def as_tensor(array: np.ndarray) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@functools.cache
def framework() -> Framework:
    lend = OpenMPTeam(os.path.dirname(torch.__file__))
    return Framework(
        view=as_array,
        stand_in=torch.Tensor.detach,
        reader=dlpack_reader(torch.Tensor),
        team=lambda: lend(torch.get_num_threads()),
        wakes_threads=False,
    )


def sharding_group() -> "ProcessGroup | None":
    """The process group of the ZeroRedundancyOptimizer that is building us, if one is.

    It hands each process a shard of the parameters and says nothing, but a global norm spans all.
    """
    distributed = sys.modules.get("torch.distributed.optim")
    frame = inspect.currentframe() if distributed else None
    while distributed and frame is not None:
        builder = frame.f_locals.get("self")
        if isinstance(builder, distributed.ZeroRedundancyOptimizer):
            return builder.process_group
        frame = frame.f_back
    return None


def combine_shards(group: ProcessGroup, own: Measures) -> Measures:
    shards = [torch.empty(3, dtype=torch.float64) for _ in range(group.size())]
    torch.distributed.all_gather(shards, torch.tensor(own, dtype=torch.float64), group)
    norms, finite, overflows = torch.stack(shards).T.tolist()
    return Measures(math.hypot(*norms), all(finite), max(overflows))
