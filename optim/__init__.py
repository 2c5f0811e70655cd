"""Fast, trustworthy optimizers for CPUs."""

from . import backends, losses, schedules
from .data.dataset import Dataset
from .io.checkpoint import load_checkpoint, save_checkpoint
from .io.libsvm import read_libsvm
from .runtime.sparse import RowSparse
from .runtime.threads import get_num_threads, set_num_threads
from .solve.function import minimize
from .solve.options import OptimizerOptions
from .solve.result import Result
from .strategies.base import BaseOptimizer
from .strategies.lbfgs import LBFGS
from .strategies.registry import build_optimizer, new_optimizer, register
from .strategies.rules import (
    FTRL,
    SGD,
    Adadelta,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    AMSGrad,
    Lion,
    Momentum,
    NAdam,
    Nesterov,
    RAdam,
    RMSprop,
)

Dataset.backends.append(backends.DASK)

__version__ = "0.1.0"

__all__ = [
    "FTRL",
    "LBFGS",
    "SGD",
    "AMSGrad",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "BaseOptimizer",
    "Dataset",
    "Lion",
    "Momentum",
    "NAdam",
    "Nesterov",
    "OptimizerOptions",
    "RAdam",
    "RMSprop",
    "Result",
    "RowSparse",
    "build_optimizer",
    "get_num_threads",
    "load_checkpoint",
    "losses",
    "minimize",
    "new_optimizer",
    "read_libsvm",
    "register",
    "save_checkpoint",
    "schedules",
    "set_num_threads",
]
