"""Run as a script, this file is one of the processes."""

import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")


def train(wrap, build, rows=slice(None), clip=False):
    torch.manual_seed(0)
    layers = torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 9), torch.nn.Linear(9, 1)
    model = wrap(torch.nn.Sequential(*layers).double())
    optimizer = build(model.parameters())
    for X in torch.randn(12, 8, 6, dtype=torch.float64):
        optimizer.zero_grad()
        (model(X[rows]) - X[rows, :1]).square().mean().backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach(), optimizer


def work(rank, folder):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    import optim.torch

    def wrap(model):
        return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    settings, found = {"lr": 0.01, "clip_norm": 0.1}, []
    for build in (
        lambda params: optim.torch.AdamW(params, **settings),
        lambda params: ZeroRedundancyOptimizer(params, optim.torch.AdamW, **settings),
        lambda params: ZeroRedundancyOptimizer(params, optim.torch.AdamW, None, True, **settings),
    ):
        weights, optimizer = train(wrap, build, slice(rank, None, 2))
        found.append(weights)
    optimizer.consolidate_state_dict()
    assert rank or len(optimizer.state_dict()["state"]) == 6
    torch.save(found, f"{folder}/{rank}.pt")
    torch.distributed.destroy_process_group()


def test_two_processes_reach_the_weights_of_one(tmp_path):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([sys.executable, __file__, r, tmp_path], env=environment) for r in "01"
    ]
    try:
        assert [process.wait(180) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    expected, _ = train(
        lambda model: model, lambda params: torch.optim.AdamW(params, 0.01), clip=True
    )
    for rank in "01":
        for weights in torch.load(tmp_path / f"{rank}.pt"):
            torch.testing.assert_close(weights, expected, rtol=0, atol=1e-6)


if __name__ == "__main__":
    work(int(sys.argv[1]), sys.argv[2])
