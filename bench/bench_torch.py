"""optim.torch, alone and inside torch's training loop."""

import functools
import itertools

import pytest
from cells import OURS, Cell, Job
from step_peers import MODELS, Task


def iteration(library, width, depth, **flavour):
    torch, module = pytest.importorskip("torch"), pytest.importorskip(library)
    torch.manual_seed(0)
    layers = [(torch.nn.Linear(width, width), torch.nn.LayerNorm(width)) for _ in range(depth)]
    model = torch.nn.Sequential(*itertools.chain(*layers))
    optimizer = module.AdamW(model.parameters(), 1e-5, **flavour)
    batches = itertools.cycle(torch.randn(17, 2, 32, width))

    def train():
        X, y = next(batches)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(X), y).backward()
        optimizer.step()

    return Job(train)


def cells(options):
    small, many, medium, large, huge, tiny, _ = MODELS
    pairs = [("adamw", model) for model in (small, many, tiny, medium, large, huge)]
    for rule, model in pairs + list(itertools.product(("momentum", "rmsprop"), (many, large))):
        task = Task(rule, MODELS[model])
        peers = {name: job for name, job in task.peers().items() if name not in ("NumPy", "optax")}
        yield Cell("optim.torch", f"{rule}, {model}", {OURS: task.by_optim_torch, **peers})
    for width, depth in (32, 2), (64, 24), (256, 4), (1024, 4), (2048, 6):
        contenders = {
            OURS: functools.partial(iteration, "optim.torch", width, depth),
            "torch fused": functools.partial(iteration, "torch.optim", width, depth, fused=True),
        }
        yield Cell("Whole iterations", f"torch network, {depth} layers of {width}", contenders)


def test_torch(race):
    race()
