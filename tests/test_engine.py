"""Settings, groups and state stay in step with each other, however they are changed."""

import copy
import gc
import inspect
import pickle
import pickletools
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_equal
from reference_rules import RULES

import optim
from optim.runtime import threads
from optim.schedules import cosine
from optim.strategies.fused import FusedOptimizer
from optim_kernels import rules

EDITS = st.tuples(st.sampled_from(["a", "b", "*", "own"]), st.sampled_from([None, 0.0, 0.5, 2.0]))


@pytest.mark.filterwarnings("ignore:no key falls")
@given(st.lists(st.lists(EDITS, max_size=3), max_size=6))
def test_groups_edited_in_place_apply(rounds):
    opt, params, expected = optim.SGD(1.0), {"a": 0.0, "b": 0.0}, {"a": 0.0, "b": 0.0}
    for edits in rounds:
        for pattern, rate in edits:
            if pattern == "own":
                opt.lr = rate or 1.0
            elif rate is None:
                opt.groups.pop(pattern, None)
            else:
                opt.groups.setdefault(pattern, {})["lr"] = rate
        opt.step(params, {"a": -1.0, "b": -1.0})
        for key in expected:
            rates = [group["lr"] for pattern, group in opt.groups.items() if pattern in (key, "*")]
            expected[key] += [*rates, opt.lr][0]
        assert params == expected


def test_a_bad_edit_of_a_group_is_refused_until_it_is_mended():
    opt, params = optim.SGD(1.0, groups={"w": {}}), {"w": 0.0}
    opt.step(params, {"w": 1.0})
    opt.groups["w"]["lr"] = -1
    for _ in range(2):
        with pytest.raises(ValueError, match="learning_rate"):
            opt.step(params, {"w": 1.0})
    del opt.groups["w"]["lr"]
    opt.step(params, {"w": 1.0})
    assert params == {"w": -2.0}


def test_a_refused_edit_that_is_undone_leaves_no_trace():
    torch = pytest.importorskip("torch")
    from optim.torch import SGD

    w = torch.ones(2)
    w.grad = torch.ones(2).to_sparse()
    opt = SGD([{"params": [w]}, {"params": [torch.ones(1)]}], lr=0.25)
    opt.step()
    opt.param_groups[0].update(clip_norm=1.0, zero_grad=True)
    with pytest.raises(ValueError, match="the same in every group"):
        opt.step()
    opt.param_groups[0].update(clip_norm=None, zero_grad=False)
    opt.step()
    assert w.tolist() == [0.5, 0.5] and w.grad.to_dense().tolist() == [1, 1]


def test_a_rule_checks_its_own_fields():
    @dataclass(eq=False)
    class Own(optim.SGD):
        learning_rate: float = 0.5
        alpha: float = 5.0

    assert Own(cosine(1.0, 2), alpha=5).alpha == 5
    with pytest.raises(ValueError, match="alpha"):
        Own(alpha=-1)
    with pytest.raises(ValueError, match=r"alpha must be in \[0, 1\)"):
        optim.RMSprop(alpha=5)


def test_a_misspelt_setting_is_an_error():
    @dataclass(eq=False)
    class Misspelt(FusedOptimizer):
        rule = rules.lion
        beta1: float = 0.9
        beta_2: float = 0.99

    with pytest.raises(TypeError, match="Misspelt reads the setting 'beta2'"):
        Misspelt()


@pytest.mark.parametrize("batch", [0, 5])
def test_a_solver_leaves_its_settings_alone(batch, rng):
    options = {"regularization_scheme": 2, "characteristic_time": 2, "gd_batch_size": batch}
    opt = optim.new_optimizer(optim.OptimizerOptions("adam", max_iterations=3, **options), l1=0.1)
    before, seen = opt.settings(), []
    dataset = optim.Dataset(rng.standard_normal((20, 2)), np.ones(20))
    opt.optimize_weights(
        np.zeros(2), optim.losses.Squared(), dataset, callback=lambda _: seen.append(opt.settings())
    )
    assert seen == [before] * 3
    assert opt.state_dict()["state"]["weights"]["step"] == (12 if batch else 3)


def test_a_callback_can_change_a_solvers_settings():
    opt, weights = optim.Momentum(0.25, momentum=0.0), np.zeros(1)
    opt.options = optim.OptimizerOptions(max_iterations=3)
    rows = optim.Dataset(np.ones((1, 1)), np.ones(1))
    opt.optimize_weights(
        weights, optim.losses.Squared(), rows, callback=lambda _: setattr(opt, "momentum", 0.5)
    )
    w = velocity = 0.0
    for momentum in (0.0, 0.5, 0.5):
        velocity = momentum * velocity - 0.25 * (w - 1)
        w += velocity
    assert weights[0] == w


def test_a_subclass_keeps_what_its_step_stores():
    class Counting(optim.SGD):
        calls = 0

        def step(self, params, grads):
            self.calls += 1
            super().step(params, grads)

    opt, rows = Counting(0.1), optim.Dataset(np.ones((1, 1)), np.ones(1))
    opt.options = optim.OptimizerOptions(max_iterations=3)
    opt.get_delta_x([1.0], [1.0])
    opt.optimize_weights(np.zeros(1), optim.losses.Squared(), rows)
    assert opt.calls == opt.steps == 4


def test_pickling_does_not_wait_for_a_step():
    def schedule(steps):  # runs inside the step, as a signal handler may
        copies.append(pool.submit(copy.deepcopy, opt).result(timeout=60))
        return 0.1

    opt, copies = optim.SGD(schedule), []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(2):
            opt.step({"w": 1.0}, {"w": 1.0})
    assert [each.steps for each in copies] == [0, 1]


def test_a_pickle_holds_only_settings_and_state():
    opt = optim.Adam(l2=0.1, groups={"w": {"l1": 0.1}})
    opt.step({"w": np.ones(2)}, {"w": np.ones(2)})
    words = [word for _, word, _ in pickletools.genops(pickle.dumps(opt)) if isinstance(word, str)]
    assert [word for word in words if word.startswith("optim")] == ["optim.strategies.rules"]
    assert set(opt.__getstate__()) == {*opt.settings(), "steps", "skipped_steps", "_state"}


def test_state_that_was_loaded_read_only(tmp_path):
    joblib = pytest.importorskip("joblib")
    opt, params, grads = optim.Adam(), {"w": np.ones(5000)}, {"w": np.ones(5000)}
    opt.step(params, grads)
    joblib.dump(opt, tmp_path / "opt")
    twin = {"w": params["w"].copy()}
    joblib.load(tmp_path / "opt", mmap_mode="r").step(twin, grads)
    opt.step(params, grads)
    assert_equal(twin, params)


def test_loading_and_stepping_take_turns():
    opt, params, grads = optim.Momentum(1.0, 0.0), {"w": np.zeros(10**5)}, {"w": np.ones(10**5)}
    opt.step(params, grads)
    snapshot = opt.state_dict()
    jobs = [lambda: opt.step(params, grads), lambda: opt.load_state_dict(snapshot)] * 100
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda job: job(), jobs))
    assert (params["w"] == -101).all()


def test_a_dropped_optimizer_frees_its_state_at_once():
    opt = optim.Adam(clip_norm=1.0)
    opt.step({"w": np.ones(2)}, {"w": np.ones(2)})
    opt.clear()  # compiling leaves cycles that hold the first plan
    opt.step({"w": np.ones(2)}, {"w": np.ones(2)})
    moment = weakref.ref(opt.__getstate__()["_state"]["w"]["m"])
    gc.disable()
    try:
        del opt
        assert moment() is None
    finally:
        gc.enable()


def test_lbfgs_checks_before_it_writes():
    a, b = np.ones(2), np.ones(1)
    with pytest.raises(TypeError, match="cannot change"):
        optim.LBFGS().step((a, 1.0), (np.ones(2), 1.0))
    optim.LBFGS().step((a, b), (np.ones(2), [3.0]))
    assert (a.tolist(), b.tolist()) == ([0, 0], [-2])


def test_threadpool_limits_apply_and_end():
    optim.set_num_threads(3)
    with threadpoolctl.threadpool_limits(1):
        assert (optim.get_num_threads(), threads.team()) == (1, 0)
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert optim.get_num_threads() == 3
    assert threads.team() != 0


@pytest.mark.parametrize("name", RULES)
def test_help_lists_every_argument(name):
    rule = type(optim.build_optimizer(name, 0.1))
    for argument in inspect.signature(rule).parameters:
        assert f"\n    {argument}: " in rule.__doc__
