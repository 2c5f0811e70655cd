"""The update rules, as scalar code.

`prepare(h, t)` runs once for each array, in float64. It turns the settings `h` and the array's step
count `t`, from 1, into constants. `h.carry` is one number that lasts between steps and starts at 1.

`update(w, g, state, constants)` runs for each element, in the array's precision. It returns the new
weight, the new state, and how far a steady unit gradient moves this weight, which scales the L1
threshold. A slot that the optimizer does not keep reads as zero.

A rule that is not elementwise also has `phase(h, t, array)`, which runs first, in NumPy, on an
`optim.step.phases.Matrix`. It returns one value for each of the rule's `inputs`, and `update` finds
its own element's share of each after the constants.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import copysign, sqrt
from typing import Any

from .core.jit import Function, helper

# A phase gives one number for the whole array, or one for each row, column or element.
INPUT_KINDS = ("array", "row", "column", "element")

_NEGLIGIBLE = 1e-30  # beside any setting, yet a normal float32 that is safe to divide by
_TRACTABLE = 5  # RAdam's least rho for using the variance, as in torch


@dataclass(frozen=True)
class Rule:
    """What `rule` reads from a class, where all after `update` may be left out."""

    settings: tuple[str, ...]  # the fields of `h`, beside those that every rule has
    slots: tuple[str, ...]  # state with a number for each weight, kept in the storage format
    prepare: Function
    update: Function
    squares_gradient: bool = False
    # State of any shape, for the phase: each name, and its shape given (rows, columns).
    arrays: tuple[tuple[str, Callable[[int, int], tuple[int, ...]]], ...] = ()
    phase: Function | None = None
    inputs: tuple[str, ...] = ()  # each is one of INPUT_KINDS


def rule(definition: Any) -> Rule:
    """Turn a class with the attributes of `Rule` into one. Its `arrays` is a dict."""
    inputs = tuple(getattr(definition, "inputs", ()))
    if not set(inputs) <= set(INPUT_KINDS):
        raise ValueError(f"each of a rule's inputs must be one of {INPUT_KINDS}, not {inputs}")
    if inputs and not hasattr(definition, "phase"):
        raise ValueError("a rule with inputs needs a phase that returns them")
    return Rule(
        tuple(definition.settings),
        tuple(definition.slots),
        helper(definition.prepare),
        helper(definition.update, forceinline=True),
        getattr(definition, "squares_gradient", False),
        tuple(getattr(definition, "arrays", {}).items()),
        getattr(definition, "phase", None),
        inputs,
    )


@rule
class sgd:
    settings = ()
    slots = ()

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        return (h.lr,)

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        (lr,) = constants
        return w - lr * g, state, lr


@helper
def _geometric_sum(ratio: float, terms: float) -> float:
    return (1 - ratio**terms) / (1 - ratio) if ratio != 1 else terms


@rule
class momentum:
    settings = ("momentum", "nesterov", "dampening", "rate_in_velocity")
    slots = ("velocity",)

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        mu, share = h.momentum, 1 - h.dampening if t > 1 else 1.0
        inner, outer = (-h.lr, 1.0) if h.rate_in_velocity else (1.0, -h.lr)
        of_velocity, of_gradient = (outer * mu, -h.lr) if h.nesterov else (outer, 0.0)
        step = h.lr * share * _geometric_sum(mu, t)
        if h.rate_in_velocity:  # the velocity remembers earlier rates, so the threshold must too
            h.carry = step = (mu * h.carry if t > 1 else 0.0) + h.lr * share
        return mu, inner * share, of_velocity, of_gradient, step

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        mu, gain, of_velocity, of_gradient, step = constants
        velocity = mu * state[0] + gain * g
        return w + (of_velocity * velocity + of_gradient * g), (velocity,), step


@helper(forceinline=True)
def _moments(g: Any, m: Any, v: Any, decays: Any) -> Any:
    beta1, rest1, beta2, rest2 = decays
    return beta1 * m + rest1 * g, beta2 * v + rest2 * (g * g)


@helper
def _decays(h: Any) -> Any:
    return h.beta1, 1 - h.beta1, h.beta2, 1 - h.beta2


@rule
class adam:
    settings = ("beta1", "beta2", "epsilon", "epsilon_after_correction")
    slots = ("m", "v", "v_max")
    squares_gradient = True

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        root = sqrt(1 - h.beta2**t)
        epsilon = h.epsilon * root if h.epsilon_after_correction else h.epsilon
        return (*_decays(h), h.lr * root / (1 - h.beta1**t), epsilon, h.lr * root)

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        rate, epsilon, step = constants[4:]
        m, v = _moments(g, state[0], state[1], constants[:4])
        v_max = v if v > state[2] else state[2]
        scale = sqrt(v_max) + epsilon
        return w - rate * m / scale, (m, v, v_max), step / scale


@rule
class nadam:
    settings = ("beta1", "beta2", "epsilon", "momentum_decay")
    slots = ("m", "v")
    squares_gradient = True

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        mu = h.beta1 * (1 - 0.5 * 0.96 ** (t * h.momentum_decay))
        mu_next = h.beta1 * (1 - 0.5 * 0.96 ** ((t + 1) * h.momentum_decay))
        h.carry = h.carry * mu if h.carry > _NEGLIGIBLE else 0.0
        root = sqrt(1 - h.beta2**t)
        of_gradient = h.lr * root * (1 - mu) / (1 - h.carry)
        of_mean = h.lr * root * mu_next / (1 - h.carry * mu_next)
        return (*_decays(h), of_gradient, of_mean, h.epsilon * root)

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        of_gradient, of_mean, epsilon = constants[4:]
        m, v = _moments(g, state[0], state[1], constants[:4])
        scale = sqrt(v) + epsilon
        return w - (of_gradient * g + of_mean * m) / scale, (m, v), (of_gradient + of_mean) / scale


@rule
class radam:
    settings = ("beta1", "beta2", "epsilon")
    slots = ("m", "v")
    squares_gradient = True

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        limit = 2 / (1 - h.beta2) - 1
        rho = limit - 2 * t * h.beta2**t / (1 - h.beta2**t)
        step, of_root, floor = h.lr, 0.0, 1.0  # plain momentum until the variance is tractable
        if rho > _TRACTABLE:
            rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
            step, of_root, floor = h.lr * sqrt(rectifier * (1 - h.beta2**t)), 1.0, h.epsilon
        return (*_decays(h), step / (1 - h.beta1**t), of_root, floor, step)

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        rate, of_root, floor, step = constants[4:]
        m, v = _moments(g, state[0], state[1], constants[:4])
        scale = of_root * sqrt(v) + floor
        return w - rate * m / scale, (m, v), step / scale


@rule
class adamax:
    settings = ("beta1", "beta2", "epsilon")
    slots = ("m", "peak")

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        return h.beta1, 1 - h.beta1, h.beta2, h.epsilon, h.lr / (1 - h.beta1**t), h.lr

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        beta1, rest1, beta2, epsilon, rate, lr = constants
        m = beta1 * state[0] + rest1 * g
        faded, latest = beta2 * state[1], abs(g) + epsilon
        peak = faded if faded > latest else latest
        return w - rate * (m / peak), (m, peak), lr / peak


@rule
class rmsprop:
    settings = ("alpha", "epsilon", "momentum", "centered")
    slots = ("v", "m", "velocity")
    squares_gradient = True

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        rest, mu = 1 - h.alpha, h.momentum
        step = h.lr * _geometric_sum(mu, t)
        return h.alpha, rest * h.centered, h.alpha, rest, h.epsilon, mu, h.lr, step

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        epsilon, mu, lr, step = constants[4:]
        m, v = _moments(g, state[1], state[0], constants[:4])
        scale = sqrt(abs(v - m * m)) + epsilon  # rounding can make the variance negative
        velocity = mu * state[2] + g / scale
        return w - lr * velocity, (v, m, velocity), step / scale


@rule
class adagrad:
    settings = ("epsilon", "lr_decay")
    slots = ("sum",)
    squares_gradient = True

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        return h.lr / (1 + (t - 1) * h.lr_decay), h.epsilon

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        rate, epsilon = constants
        total = state[0] + g * g
        scale = sqrt(total) + epsilon
        return w - rate * g / scale, (total,), rate / scale


@rule
class adadelta:
    settings = ("rho", "epsilon")
    slots = ("v", "delta")
    squares_gradient = True

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        return h.rho, 1 - h.rho, h.epsilon, h.lr

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        rho, rest, epsilon, lr = constants
        v = rho * state[0] + rest * (g * g)
        ratio = sqrt((state[1] + epsilon) / (v + epsilon))
        change = ratio * g
        return w - lr * change, (v, rho * state[1] + rest * (change * change)), lr * ratio


@rule
class lion:
    settings = ("beta1", "beta2")
    slots = ("m",)

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        # The floor keeps the L1 threshold within two steps where the gradient vanishes.
        return (*_decays(h), h.lr, max(h.l1 / 2, _NEGLIGIBLE), 0.0)

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        beta1, rest1, beta2, rest2, lr, floor, zero = constants
        blend = beta1 * state[0] + rest1 * g
        change = copysign(lr, blend) if blend != zero else zero
        return w - change, (beta2 * state[0] + rest2 * g,), lr / max(abs(blend), floor)


@rule
class ftrl:
    settings = ("beta", "ridge", "penalty_per_step")
    slots = ("z", "sum")
    squares_gradient = True

    @staticmethod
    def prepare(h: Any, t: float) -> Any:
        # The paper's 1 / lr is multiplied out, so that a rate of zero is harmless.
        return (
            h.lr,
            max(h.beta + h.lr * h.ridge, _NEGLIGIBLE),
            h.lr * (t if h.penalty_per_step else 1.0),
        )

    @staticmethod
    def update(w: Any, g: Any, state: Any, constants: Any) -> Any:
        lr, floor, step = constants
        total = state[1] + g * g
        root = sqrt(total)
        z = state[0] + (lr * g - (root - sqrt(state[1])) * w)
        return -z / (floor + root), (z, total), step / (floor + root)
