"""`step` on dicts of arrays, alone and inside a NumPy training loop."""

import functools
import itertools
import timeit

import digits
import numpy as np
import pytest
from cells import BYTES_ONLY, ONE_THREAD, OURS, Cell, Job, busy_machine, on_one_thread
from reference_rules import RULES
from step_peers import MODELS, Task

import optim

SMALL, MANY, MEDIUM, LARGE, HUGE, TINY, DEEP = MODELS
BASIC = ("adam", "momentum", "sgd")


def every_other(array):
    return np.repeat(array, 2, axis=-1)[..., ::2]


def cell(section, label, rule, model, **keywords):
    task = Task(rule, MODELS.get(model, model), **keywords)
    contenders = {OURS: task.by_optim, **task.peers()}
    if model == HUGE and not task.options:
        contenders[BYTES_ONLY] = task.bytes_only
        for slow in {"NumPy", "torch foreach"} & set(contenders) if len(contenders) > 3 else ():
            del contenders[slow]
    return Cell(section, f"{label}, {model}", contenders)


def iteration(build, hidden):
    rng, params = np.random.default_rng(0), digits.new_network(784, hidden)
    # Fresh labels keep the gradients from vanishing.
    X, labels, opt = (
        rng.random((64, 784), np.float32),
        rng.integers(10, size=(97, 64)),
        build("Adam", 1e-5),
    )
    batches = itertools.cycle(labels)
    job = Job(lambda: opt.step(params, digits.loss_and_gradients(params, X, next(batches))[1]))
    timeit.timeit(job, number=50)  # past our first trial of the threads
    return job


def embedding(library, touched):
    rng = np.random.default_rng(0)
    table, rows = np.ones((500_000, 64), np.float32), rng.integers(500_000, size=touched)
    values = rng.random((touched, 64), np.float32)
    if library == OURS:
        return Job(optim.Adam().step, {"table": table}, {"table": optim.RowSparse(rows, values)})
    torch = pytest.importorskip("torch")
    table = torch.from_numpy(table).requires_grad_()
    table.grad = torch.sparse_coo_tensor(rows[None], values, table.shape, check_invariants=False)
    return Job(torch.optim.SparseAdam([table]).step)


def million_steps():
    step, tenths = Task("adamw", MODELS[SMALL]).by_optim(), []

    def run():
        tenths[:] = timeit.repeat(step, number=100_000, repeat=10)

    def figures():
        return {"note": f"the last tenth takes {tenths[-1] / tenths[0]:.2f}x the first"}

    return Job(run).having(figures=figures, seconds=5.0)


def cells(options):
    if options.shapes:
        yield from (cell("Your shapes", rule, rule, options.shapes) for rule in RULES)
        return
    for rule in BASIC:
        for model in SMALL, MANY, MEDIUM, LARGE, HUGE:
            yield cell("Steps", rule, rule, model)
        for model in MEDIUM, DEEP:
            yield cell("Steps", f"{rule} float64", rule, model, dtypes=(np.float64,))
    for rule in RULES:
        for model in () if rule in BASIC else (MEDIUM, LARGE, HUGE):
            yield cell("Other rules", rule, rule, model)
    section = "Options and layouts"
    for model in MEDIUM, HUGE:
        for label, extras in {
            "clipping": {"clip_norm": 1.0},
            "clipping and average": {"clip_norm": 1.0, "ema_decay": 0.99},
            "bfloat16 state": {"state_dtype": "bfloat16"},
        }.items():
            yield cell(section, f"adamw with {label}", "adamw", model, options=extras)
    for label, layouts in {
        "Fortran order": (np.asfortranarray, np.asfortranarray),
        "transposed gradients": (np.asarray, np.asfortranarray),
        "strided weights": (every_other, np.asarray),
    }.items():
        for model in MEDIUM, LARGE:
            yield cell(section, f"adam, {label}", "adam", model, layouts=layouts)
    yield cell(section, "adam, mixed dtypes", "adam", MANY, dtypes=(np.float32, np.float64))
    yield cell(section, "adam", "adam", TINY)
    for model in MEDIUM, DEEP:
        busy = cell(section, "adam on a busy machine", "adam", model)
        yield Cell(section, busy.name, busy.contenders, busy_machine)
    yield Cell(section, f"a million steps of adamw, {SMALL}", {OURS: million_steps})
    for rows in 100, 20_000:
        contenders = {name: functools.partial(embedding, name, rows) for name in (OURS, "torch")}
        yield Cell(section, f"adam, {rows:,} rows of an embedding", contenders)
    for hidden in 32, 256, 2048, 8192:
        ours = functools.partial(iteration, optim.build_optimizer, hidden)
        plain = functools.partial(iteration, digits.PlainNumPy, hidden)
        contenders = {OURS: ours, ONE_THREAD: on_one_thread(ours), "NumPy": plain}
        yield Cell("Whole iterations", f"NumPy network, 784-{hidden}-10", contenders)


def test_step(race):
    race()
