"""The optimizers behind formats/optimizers.pickle and torch.pickle. Run it to write those."""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np
from reference_rules import RULES
from stored_cases import STEPS, gradients, parameters, train_torch

import optim
from optim import schedules


def train(optimizer, params, steps):
    """With a row-sparse gradient, wherever the optimizer takes one."""
    for step in steps:
        grads = gradients(params, step)
        if optimizer.ema_decay is None:
            grads["w"] = optim.RowSparse([3, 0, 3], grads["w"][:3])
        optimizer.step(params, grads)
    return params


def numpy_optimizers():
    groups = {"bias": {"lr": schedules.annealed(0.1, 3), "l1": 0.01, "state_dtype": None}}
    rate = schedules.warmup(schedules.exponential(0.05, 0.9), 2)
    options = {"groups": groups, "l2": 0.1, "clip_norm": 2.0, "state_dtype": "bfloat16"}
    yield from ((name, optim.build_optimizer(name, rate, **options)) for name in RULES)
    yield "average", optim.Adam(ema_decay=0.5, skip_nonfinite=True)
    solver = optim.new_optimizer(optim.OptimizerOptions("adam", max_iterations=3))
    yield "solver", solver


def torch_optimizers():
    import torch

    import optim.torch

    extras = {"l1": 0.01, "clip_norm": 2.0, "ema_decay": 0.5, "state_dtype": "bfloat16"}
    for name in "SGD", "AdamW", "NAdam", "RMSprop", "Adagrad":
        tensors = {key: torch.tensor(value) for key, value in parameters().items()}
        groups = [{"params": [tensors["w"]]}, {"params": [tensors["bias"]], "lr": 0.02}]
        own = {"momentum": 0.5} if name == "SGD" else {}
        yield name, getattr(optim.torch, name)(groups, lr=0.05, **own, **extras), tensors


def _stored(optimizer, params, run):
    """The optimizer, its parameters, and what they became later."""
    run(optimizer, params, range(STEPS))
    optimizer_then, params_then = copy.deepcopy((optimizer, params))
    later = run(optimizer, params, range(STEPS, 2 * STEPS))
    return optimizer_then, params_then, {key: np.array(value) for key, value in later.items()}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    stored = {name: _stored(made, parameters(), train) for name, made in numpy_optimizers()}
    (folder / "optimizers.pickle").write_bytes(pickle.dumps(stored, 4))
    stored = {name: _stored(*pair, train_torch) for name, *pair in torch_optimizers()}
    (folder / "torch.pickle").write_bytes(pickle.dumps(stored, 4))
