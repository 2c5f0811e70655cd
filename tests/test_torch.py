"""optim.torch against torch.optim's plain, unfused path."""

import ast
import copy
import inspect
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
from torch.testing import assert_close  # noqa: E402

import optim.torch  # noqa: E402

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"eps": 1e-2}),
    ("Adam", {"amsgrad": True, "betas": (0.8, 0.6), "weight_decay": 0.1}),
    ("AdamW", {}),
    ("NAdam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("RAdam", {"eps": 1e-2}),
    ("Adamax", {"eps": 1e-2}),
    ("RMSprop", {}),
    ("RMSprop", {"centered": True, "momentum": 0.5}),
    ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.3}),
    ("Adadelta", {}),
]


def parameters(dtype=torch.float64):
    torch.manual_seed(0)
    image = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    values = [torch.randn(70), image, torch.randn(()), torch.randn(0, 2), torch.randn(300, 400)]
    strided = torch.randn(4, 6, dtype=dtype)[:, ::2]
    return [torch.nn.Parameter(value.to(dtype)) for value in [*values, strided]]


def pair(name, dtype=torch.float64, extras=None, **settings):
    def build(module, **more):
        params = parameters(dtype)
        groups = [{"params": params[:2], "lr": 0.03}, {"params": params[2:]}]
        return getattr(module, name)(groups, lr=0.01, **settings, **more)

    return build(optim.torch, **(extras or {})), build(torch.optim)


def weights(opt):
    return [param for group in opt.param_groups for param in group["params"]]


def train(opt, steps, before=lambda: None, after=lambda: None):
    for t in steps:
        torch.manual_seed(t)
        for i, param in enumerate(weights(opt)):
            param.grad = None if i == t % 9 else torch.randn(param.shape).to(param.dtype)
        before()
        opt.step()
        after()


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_numbers_and_state_in_both_directions(name, settings):
    ours, theirs = pair(name, **settings)
    for opt in ours, theirs:
        train(opt, range(9), after=torch.optim.lr_scheduler.StepLR(opt, 3, 0.5).step)
    assert_close(weights(ours), weights(theirs), rtol=1e-7, atol=1e-8)
    assert_close(ours.state_dict()["state"], theirs.state_dict()["state"], check_dtype=False)

    file = io.BytesIO()
    torch.save(ours.state_dict(), file)
    snapshot, unbroken = theirs.state_dict(), copy.deepcopy(theirs)
    kept = copy.deepcopy(snapshot["state"])
    ours.load_state_dict(snapshot)
    theirs.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for opt in ours, theirs, unbroken:
        train(opt, range(9, 12))
    assert_close(weights(ours), weights(unbroken), rtol=1e-7, atol=1e-8)
    assert_close(weights(theirs), weights(unbroken), rtol=1e-7, atol=1e-8)
    assert_close(snapshot["state"], kept, rtol=0, atol=0)


@pytest.mark.parametrize("name", optim.torch.__all__)
def test_signatures_begin_with_torchs(name):
    ours, theirs = (
        inspect.signature(getattr(m, name)).parameters for m in (optim.torch, torch.optim)
    )
    assert list(ours.values())[: len(theirs)] == list(theirs.values())
    assert "clip_norm" in ours


def test_clipping_and_a_scheduler_that_cycles_betas():
    ours, theirs = pair("AdamW", torch.float32, extras={"clip_norm": 2.0}, eps=1e-3)
    clips = {ours: lambda: None, theirs: lambda: torch.nn.utils.clip_grad_norm_(weights(theirs), 2)}
    for opt, clip in clips.items():
        train(opt, range(9), clip, torch.optim.lr_scheduler.OneCycleLR(opt, 0.1, 10).step)
    assert_close(weights(ours), weights(theirs))


@pytest.mark.parametrize("name", ["NAdam", "SGD"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_resuming_with_extras_gives_the_same_bits(name, dtype):
    extras = {"l1": 0.01, "ema_decay": 0.9, "state_dtype": "bfloat16"}
    extras |= {"momentum": 0.9} if name == "SGD" else {}
    first, second = pair(name, dtype, extras)[0], pair(name, dtype)[0]
    train(first, range(4))
    second.load_state_dict(first.state_dict())
    for source, target in zip(weights(first), weights(second), strict=True):
        target.data.copy_(source)
    for opt in first, second:
        train(opt, range(4, 8))
    assert_close(weights(first), weights(second), rtol=0, atol=0)
    assert_close(first.state_dict()["state"], second.state_dict()["state"], rtol=0, atol=0)


def test_bfloat16_parameters_round_a_float32_step():
    ours, exact = pair("AdamW", torch.bfloat16)[0], pair("AdamW", torch.float32)[1]
    for param, twin in zip(weights(ours), weights(exact), strict=True):
        param.grad = torch.randn_like(param)
        twin.data, twin.grad = param.detach().float(), param.grad.float()
    ours.step(), exact.step()
    assert_close(weights(ours), [twin.bfloat16() for twin in weights(exact)], rtol=2**-7, atol=1e-8)
    assert all(state["exp_avg"].dtype == torch.bfloat16 for state in ours.state.values())


@pytest.mark.parametrize(
    ("name", "settings", "sparse_reference"),
    [
        ("SGD", {}, True),
        ("SGD", {"momentum": 0.9}, True),
        ("Adagrad", {}, True),
        ("SparseAdam", {}, True),
        ("Adam", {}, False),
    ],
)
def test_sparse_gradients(name, settings, sparse_reference):
    tables = []
    for module, sparse in (optim.torch, True), (torch.optim, sparse_reference):
        torch.manual_seed(0)
        table = torch.nn.Embedding(9, 4, sparse=sparse, dtype=torch.float64)
        opt = getattr(module, name)(table.parameters(), lr=0.1, **settings)
        for rows in [1, 1, 3], [3, 8], [0]:
            opt.zero_grad()
            table(torch.tensor(rows)).pow(2).sum().backward()
            opt.step()
        tables.append(table.weight)
    assert_close(*tables)


def test_moved_storage_and_replaced_state_are_followed():
    ours, theirs = pair("Adam")
    for opt in ours, theirs:
        train(opt, [7, 8])
        first, second = weights(opt)[:2]
        first.data = first.data.clone()
        train(opt, [7])
        opt.state[second]["exp_avg"] = torch.ones_like(second)
        train(opt, [7])
        opt.state[first]["exp_avg_sq"].share_memory_()
        del opt.state[second]
        opt.add_param_group({"params": parameters()[:1]})
        train(opt, [7, 8])
    assert_close(weights(ours), weights(theirs))


def test_closures_hooks_and_the_version_check():
    param, calls = torch.nn.Parameter(torch.ones(3)), []
    opt = optim.torch.SGD([param], lr=0.25)
    opt.register_step_pre_hook(lambda *_: calls.append("before"))
    opt.register_step_post_hook(lambda *_: calls.append("after"))
    stale = param.pow(2).sum()

    def closure():
        loss = param.pow(2).sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert opt.step(closure) == 3
    assert (param.tolist(), calls) == ([0.5] * 3, ["before", "after"])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_a_gradient_scaler_unscales_even_with_fused():
    param = torch.nn.Parameter(torch.ones(3))
    opt, scaler = optim.torch.SGD([param], lr=0.25, fused=True), torch.amp.GradScaler("cpu")
    scaler.scale(param.sum()).backward()
    scaler.step(opt)
    assert param.tolist() == [0.75] * 3


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"device": "meta"}, "on meta"), ({"dtype": torch.half}, "float16")],
)
def test_tensors_that_cannot_be_stepped(keywords, message):
    good, bad = torch.nn.Parameter(torch.ones(3)), torch.nn.Parameter(torch.ones(3, **keywords))
    opt = optim.torch.Adam([("good", good), ("bad", bad)])
    good.grad, bad.grad = torch.ones_like(good), torch.ones_like(bad)
    with pytest.raises((TypeError, ValueError), match=f"'bad'.*{message}"):
        opt.step()
    assert good.tolist() == [1, 1, 1]


def test_freed_storage_is_refused():
    param = torch.nn.Parameter(torch.ones(3))
    opt, param.grad = optim.torch.Adam([param]), torch.ones(3)
    opt.step()
    param.grad.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has been freed"):
        opt.step()


def test_bad_gradients_and_bad_extras():
    param = torch.nn.Parameter(torch.ones(2))
    param.grad = torch.tensor([float("nan"), 1.0])
    skipping = optim.torch.SGD([param], lr=1.0, skip_nonfinite=True)
    skipping.step()
    assert (param.tolist(), skipping.skipped_steps) == ([1, 1], 1)
    with pytest.raises(FloatingPointError, match="group 0, parameter 0"):
        optim.torch.SGD([param], lr=1.0).step()
    assert param.tolist() == [1, 0]
    with pytest.raises(ValueError, match="l1"):
        optim.torch.Adam([param], l1=-1)


def test_the_profiler_sees_a_step_and_a_subclass_runs_hooks_once():
    class Own(optim.torch.SGD):
        def step(self):
            return super().step()

    calls, own = [], Own([torch.ones(1)])
    own.register_step_post_hook(lambda *_: calls.append(1))
    own.step()
    with torch.autograd.profiler.profile() as profile:
        optim.torch.SGD([torch.ones(1)]).step()
    assert calls == [1]
    assert "Optimizer.step#SGD.step" in [event.name for event in profile.function_events]


def test_python_threads_take_turns():
    param = torch.zeros(300_000)
    opt, param.grad = optim.torch.SGD([param], lr=1.0), torch.ones(300_000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: opt.step(), range(60)))
    assert (param == -60).all()


@pytest.mark.parametrize("name", optim.torch.__all__)
def test_editors_and_help_see_every_argument(name):
    stub = ast.parse(Path(optim.torch.__file__).with_suffix(".pyi").read_text("utf-8"))
    classes = {node.name: node for node in stub.body if isinstance(node, ast.ClassDef)}
    arguments, ours = classes[name].body[0].args, getattr(optim.torch, name)
    shown = [argument.arg for argument in arguments.args[1:] + arguments.kwonlyargs]
    shown += [field.target.id for field in classes["_Extras"].body]
    assert shown == list(inspect.signature(ours).parameters)
    defaults = [ast.literal_eval(node) for node in arguments.defaults + arguments.kw_defaults]
    theirs = list(inspect.signature(getattr(torch.optim, name)).parameters.values())
    assert defaults == [parameter.default for parameter in theirs[1:]]
    assert all(f"{argument}: " in ours.__doc__ for argument in shown)
