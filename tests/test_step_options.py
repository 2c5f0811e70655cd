"""The options that every rule shares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from reference_rules import RULES, Reference

import optim
from optim import schedules


@pytest.mark.parametrize("name", ["sgd", "nesterov", "adam", "adadelta"])
def test_all_options_at_once(name, rng):
    params = {"a": rng.standard_normal(40_000), "b": rng.standard_normal((3, 4))[:, ::2]}
    expected = {key: w.copy() for key, w in params.items()}
    average = dict(expected)
    options = {"grad_scale": 0.5, "clip_norm": 80.0, "clip_value": 0.7, "l2": 0.1}
    opt = optim.build_optimizer(
        name, 0.01, **options, weight_decay=0.2, ema_decay=0.9, zero_grad=True, skip_nonfinite=True
    )
    reference = Reference(name, 0.01)
    for size in 0.1, 1, 3:
        grads = {key: size * rng.standard_normal(w.shape) for key, w in params.items()}
        norm = 0.5 * np.sqrt(sum((g**2).sum() for g in grads.values()))
        seen = {
            key: np.clip(0.5 * g * min(1, 80 / norm), -0.7, 0.7) + 0.1 * expected[key]
            for key, g in grads.items()
        }
        expected = {key: w * (1 - 0.01 * 0.2) for key, w in expected.items()}
        reference.step(expected, seen)
        average = {key: 0.9 * average[key] + 0.1 * w for key, w in expected.items()}
        opt.step(params, grads)
        assert opt.grad_norm == pytest.approx(norm)
        assert not any(g.any() for g in grads.values())
    for key in params:
        assert_allclose(params[key], expected[key], atol=1e-11)
        assert_allclose(opt.averaged_params(params)[key], average[key], atol=1e-11)


@pytest.mark.parametrize(("dtype", "huge"), [("f4", 1e20), ("f8", 1e300)])
def test_a_huge_gradient_is_clipped_not_lost(dtype, huge):
    params = {"w": np.zeros(4, dtype)}
    optim.SGD(1.0, clip_norm=1, skip_nonfinite=True).step(params, {"w": np.full(4, huge, dtype)})
    assert_allclose(params["w"], -0.5, rtol=1e-6)


def test_clipping_measures_only_the_finite_entries():
    params = {"w": np.zeros(3)}
    with pytest.raises(FloatingPointError, match="'w'"):
        optim.SGD(1.0, clip_norm=1).step(params, {"w": np.array([3, np.inf, 4])})
    assert_allclose(params["w"], [-0.6, 0, -0.8])


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e30])
@pytest.mark.parametrize("steps_before", [0, 1])
def test_skipping_changes_nothing(value, steps_before):
    opt = optim.AdamW(skip_nonfinite=True)
    params = {"a": np.ones(3, "f4"), "z": np.ones(3, "f4")}
    for _ in range(steps_before):
        opt.step(params, {"a": np.ones(3, "f4"), "z": np.ones(3, "f4")})
    before, state = {key: w.copy() for key, w in params.items()}, opt.state_dict()
    opt.step(params, {"a": np.ones(3, "f4"), "z": np.array([1, 1, value], "f4")})
    assert_equal(params, before)
    assert_equal(opt.state_dict(), {**state, "skipped_steps": 1})


def test_zeroing_a_gradient_that_two_keys_share():
    params, grad = {"a": np.zeros(3), "b": np.zeros(3)}, np.ones(3)
    opt = optim.SGD(1, zero_grad=True, skip_nonfinite=True)
    opt.step(params, {"a": grad, "b": grad})
    assert_equal((params, grad), ({"a": [-1] * 3, "b": [-1] * 3}, [0] * 3))
    grad[0] = np.nan
    opt.step(params, {"a": grad, "b": grad})
    assert not grad.any()
    with pytest.raises(ValueError, match="would erase parameter 'a'"):
        opt.step(params, {"a": grad, "b": params["a"]})


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (schedules.warmup(1.0, 4), [0.25, 0.5, 0.75, 1, 1]),
        (schedules.warmup(schedules.cosine(1, 2, 0.2), 2), [0.5, 1, 1, 0.6, 0.2, 0.2]),
        (schedules.step(1, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (schedules.exponential(2, 0.5), [2, 1, 0.5]),
        (schedules.annealed(1, 2), [1, 2 / 3, 0.5]),
        (lambda t: t, [0, 1, 2]),
    ],
)
def test_schedules(schedule, rates):
    opt = optim.SGD(schedule)
    for rate in rates:
        params = {"w": np.zeros(1)}
        assert opt.current_lr == pytest.approx(rate)
        opt.step(params, {"w": -np.ones(1)})
        assert params["w"][0] == pytest.approx(rate)


def test_a_bad_scheduled_rate_is_refused():
    with pytest.raises(ValueError, match="scheduled learning_rate"):
        optim.SGD(lambda t: float("nan")).step({"w": np.ones(1)}, {"w": np.ones(1)})


def test_groups():
    groups = {"*.bias": {"weight_decay": 0}, "head.*": {"lr": 0.5}, "stem": {"lr_scale": 0.5}}
    opt = optim.SGD(0.1, weight_decay=1.0, groups=groups)
    params = {"head": {"w": 1.0, "bias": 1.0}, "stem": 1.0, "other": 1.0}
    opt.lr = 0.2
    opt.step(params, {"head": {"w": 1, "bias": 1}, "stem": 1, "other": 1})
    assert params.pop("head") == pytest.approx({"w": 0.0, "bias": 0.8})
    assert params == pytest.approx({"stem": 0.8, "other": 0.6})
    with pytest.warns(UserWarning, match="no key falls in the group 'typo'"):
        optim.SGD(groups={"typo": {"l2": 1}}).step({"w": 1.0}, {"w": 1.0})


@pytest.mark.parametrize("name", RULES)
def test_sparse_rows_are_summed_and_the_others_untouched(name, rng):
    table, values = rng.standard_normal((6, 5)), rng.standard_normal((3, 5))
    params, dense = {"table": table.copy()}, {"table": table[[1, 3]]}
    opt, twin = optim.build_optimizer(name, 0.1), optim.build_optimizer(name, 0.1)
    for _ in range(3):
        opt.step(params, {"table": optim.RowSparse([1, 3, 1], values)})
        twin.step(dense, {"table": np.stack([values[0] + values[2], values[1]])})
    table[[1, 3]] = dense["table"]
    assert_array_equal(params["table"], table)


@pytest.mark.parametrize("order", "CF")
def test_sparse_gradients_of_changing_size_with_clipping(order, rng):
    params = {"table": np.zeros((3000, 70), order=order), "bias": np.zeros(3)}
    dense = {key: w.copy() for key, w in params.items()}
    opt, twin = optim.SGD(0.1, clip_norm=5), optim.SGD(0.1, clip_norm=5)
    for count in 5, 9000, 0, 100:
        rows, values = rng.integers(3000, size=count), rng.standard_normal((count, 70))
        full = np.zeros((3000, 70))
        np.add.at(full, rows, values)
        opt.step(params, {"table": optim.RowSparse(rows, values), "bias": np.ones(3)})
        twin.step(dense, {"table": full, "bias": np.ones(3)})
    for key in params:
        assert_allclose(params[key], dense[key], atol=1e-14)


def test_bfloat16_averages_do_not_stall():
    opt, params = optim.Adam(0.0, state_dtype="bfloat16"), {"w": np.zeros(1000, "f4")}
    for size, steps in (1.0, 2000), (0.0, 1000):
        grads = {"w": np.full(1000, size, "f4")}
        for _ in range(steps):
            opt.step(params, grads)
    v, exact = opt.state_dict()["state"]["w"]["v"], (1 - 0.999**2000) * 0.999**1000
    assert not (v.view("u4") & 0xFFFF).any()
    assert v.mean() == pytest.approx(exact, rel=2**-8)
    assert_allclose(v, exact, rtol=0.05)
