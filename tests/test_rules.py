"""Each rule's numbers, against its formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_rules import PENALTIES, RULES, Reference

import optim
from optim.strategies.registry import OPTIMIZERS
from optim_kernels.penalties import SMOOTH_PENALTIES


def test_every_step_rule_has_a_reference():
    ours = {name for name, cls in OPTIMIZERS.items() if cls.__module__ == "optim.strategies.rules"}
    assert ours == set(RULES)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-5), ("f8", 1e-12)])
@pytest.mark.parametrize("name", RULES)
def test_trajectory_at_every_length(name, dtype, tolerance, rng):
    params = {n: rng.standard_normal(n).astype(dtype) for n in range(131)}
    expected = {n: w.astype("f8") for n, w in params.items()}
    opt, reference = optim.build_optimizer(name.upper(), 0.01), Reference(name, 0.01)
    for _ in range(12):
        grads = {n: rng.standard_normal(n).astype(dtype) for n in params}
        opt.step(params, grads)
        reference.step(expected, {n: g.astype("f8") for n, g in grads.items()})
    for n, w in params.items():
        assert w.dtype == dtype
        assert_allclose(w, expected[n], rtol=tolerance, atol=tolerance)


def test_defaults_and_positions():
    assert (optim.SGD().lr, optim.Momentum().lr, optim.Momentum().momentum) == (0.1, 0.01, 0.9)
    adam = optim.Adam()
    assert (adam.lr, adam.beta1, adam.beta2, adam.eps) == (0.001, 0.9, 0.999, 1e-8)
    adam = optim.Adam(0.5, 0.6, 0.7, 0.8)
    assert (adam.learning_rate, adam.beta1, adam.beta2, adam.epsilon) == (0.5, 0.6, 0.7, 0.8)


def test_settings_changed_between_steps_take_effect(rng):
    params, grads = {"w": rng.standard_normal(9)}, {"w": rng.standard_normal(9)}
    expected = {"w": params["w"].copy()}
    opt, reference = optim.Momentum(0.1), Reference("momentum", 0.1)
    for rate, mu in (0.1, 0.9), (0.01, 0.9), (0.01, 0.5):
        opt.lr, opt.momentum = reference.lr, reference.settings["mu"] = rate, mu
        opt.step(params, grads)
        reference.step(expected, grads)
    assert_array_equal(params["w"], expected["w"])


@pytest.mark.parametrize("name", ["sgd", "momentum", "nesterov"])
def test_l1_gives_exact_zeros(name):
    params = {"w": np.array([0.05, -0.5])}
    optim.build_optimizer(name, 0.1, l1=1.0).step(params, {"w": np.zeros(2)})
    assert params["w"].tolist() == [0.0, -0.4]


@pytest.mark.parametrize("name", RULES)
def test_penalties_lead_to_the_elastic_net_optimum(name):
    target, params = np.array([3.0, -2.0, 0.3, -0.1]), {"w": np.zeros(4)}
    rate = {"adadelta": 5.0, "adagrad": 0.5, "ftrl": 0.5}.get(name, 0.02)
    schedule = rate if rate > 0.1 else optim.schedules.cosine(rate, 3000)
    settings = {"ftrl": {"penalty_per_step": True}, "adamw": {"weight_decay": 0}}.get(name, {})
    opt = optim.build_optimizer(name, schedule, l1=0.5, l2=1.0, **settings)
    for _ in range(3000):
        opt.step(params, {"w": params["w"] - target})
    assert_allclose(params["w"][:2], [1.25, -0.75], atol=0.02)
    assert params["w"][2:].tolist() == [0, 0]


def test_ftrl_penalties_follow_the_paper(rng):
    params, expected = {"w": np.zeros(50)}, {"w": np.zeros(50)}
    opt, reference = optim.FTRL(0.3, l1=2.0, l2=0.7), Reference("ftrl", 0.3, l1=2.0, l2=0.7)
    for _ in range(20):
        grads = {"w": rng.standard_normal(50)}
        opt.step(params, grads)
        reference.step(expected, grads)
    assert 0 < np.count_nonzero(params["w"]) < 50
    assert_allclose(params["w"], expected["w"], rtol=1e-11)


def test_a_key_unfrozen_late_takes_a_first_step():
    opt, params = optim.Adam(0.01), {"a": np.zeros(3), "late": np.zeros(3)}
    for _ in range(2000):
        opt.step(params, {"a": np.ones(3), "late": None})
    assert not params["late"].any()
    opt.step(params, {"a": np.ones(3), "late": np.ones(3)})
    assert_allclose(params["late"], -0.01, rtol=1e-5)


@pytest.mark.parametrize("name", RULES)
def test_no_subnormal_state(name):
    opt, params = optim.build_optimizer(name, 0.01), {"w": np.ones(40, "f4")}
    opt.step(params, {"w": np.ones(40, "f4")})
    zeros = {"w": np.zeros(40, "f4")}
    for _ in range(2000):
        opt.step(params, zeros)
    for array in (params["w"], *opt.state_dict()["state"]["w"].values()):
        assert np.all((array == 0) | (abs(array) >= np.finfo("f4").tiny))


def test_zero_epsilon_makes_no_nan():
    params = {"w": np.ones(3, "f4")}
    optim.Adam(epsilon=0).step(params, {"w": np.zeros(3, "f4")})
    assert params["w"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: optim.SGD(-0.1), r"learning_rate must be in \[0, inf\)"),
        (lambda: optim.SGD(float("nan")), "learning_rate"),
        (lambda: optim.Adam(beta1=1.5), r"beta1 must be in \[0, 1\)"),
        (lambda: optim.Adam(clip_norm=0), "clip_norm"),
        (lambda: optim.Adam(state_dtype="int8"), "'bfloat16'"),
        (lambda: optim.Adam(groups={"w": {"clip_norm": 1}}), "cannot set 'clip_norm'"),
        (lambda: optim.Adam(groups={"w": {"l1": -1}}), "l1"),
        (lambda: setattr(optim.Adam(), "lr", -1), "learning_rate"),
        (lambda: optim.build_optimizer("adan", 0.1), "'adan'.*adam"),
        (lambda: optim.set_num_threads(0), "threads"),
    ],
)
def test_bad_settings(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("name", SMOOTH_PENALTIES)
def test_smooth_penalties(name, rng):
    w, penalty = rng.normal(size=40), SMOOTH_PENALTIES[name]
    params = {"w": w.copy()}
    optim.SGD(0.1, l2=2.0, penalty=name).step(params, {"w": np.zeros(40)})
    assert params["w"] == pytest.approx(w - 0.2 * PENALTIES[name](w))
    for point in w:
        changes = np.subtract(penalty(point + 1e-6), penalty(point - 1e-6))
        assert changes[:2] / 2e-6 == pytest.approx(penalty(point)[1:], abs=1e-6)
