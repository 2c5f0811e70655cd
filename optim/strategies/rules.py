"""The step rules. Each class only names its settings; the formulas run in optim_kernels.rules.

In the formulas, g is the gradient, lr the rate and t the key's step count, from 1.
"""

from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType

from optim_kernels import rules

from .fields import fraction, setting, up_to_one
from .fused import FusedOptimizer
from .registry import register
from .schedules import Schedule


@register
@dataclass(eq=False)
class SGD(FusedOptimizer):
    """Gradient descent: `w -= lr * g`.

    Args:
        learning_rate: A number or a schedule.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.SGD(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.8
    """

    rule = rules.sgd
    learning_rate: float | Schedule = 0.1


@register
@dataclass(eq=False)
class Momentum(FusedOptimizer):
    """Descent with a velocity (Polyak, 1964): `v = momentum * v - lr * g`, then `w += v`.

    With `nesterov`, `w += momentum * v - lr * g`. `rate_in_velocity=False` sums plain gradients and
    applies the rate afterwards, as torch does; the two differ once the rate changes.

    Args:
        learning_rate: A number or a schedule.
        momentum: The decay of the velocity.
        nesterov: Whether to look one step ahead.
        dampening: The share of g that is left out of the velocity, after the first step.
        rate_in_velocity: Whether the rate goes into the velocity, or is applied after it.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.Momentum(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.8
    """

    rule = rules.momentum
    learning_rate: float | Schedule = 0.01
    momentum: float = setting(0.9, up_to_one)
    nesterov: bool = False
    _: KW_ONLY
    dampening: float = setting(0.0, up_to_one)
    rate_in_velocity: bool = True


@register
@dataclass(eq=False)
class Nesterov(Momentum):
    """`Momentum` that looks one step ahead (Sutskever et al., 2013): `w += momentum * v - lr * g`.

    Args:
        learning_rate: A number or a schedule.
        momentum: The decay of the velocity.
        nesterov: Whether to look one step ahead.
        dampening: The share of g that is left out of the velocity, after the first step.
        rate_in_velocity: Whether the rate goes into the velocity, or is applied after it.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.Nesterov(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.62
    """

    nesterov: bool = True


@dataclass(eq=False)
class _TwoMoments(FusedOptimizer):
    beta1: float = setting(0.9, fraction)
    beta2: float = setting(0.999, fraction)
    epsilon: float = 1e-8


@register
@dataclass(eq=False)
class Adam(_TwoMoments):
    """Adam (Kingma and Ba, 2015).

    `w -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)`

    Args:
        learning_rate: A number or a schedule.
        beta1: The decay of m, the moving average of g.
        beta2: The decay of v, the moving average of g².
        epsilon: Keeps the divisor from zero.
        epsilon_after_correction: Adds epsilon to the corrected root, as torch and optax do.
        amsgrad: Divides by the largest v so far.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.Adam(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.9
    """

    rule = rules.adam
    _: KW_ONLY
    epsilon_after_correction: bool = False
    amsgrad: bool = False

    def _slots(self) -> tuple[str, ...]:
        return self.rule.slots if self.amsgrad else ("m", "v")


@register
@dataclass(eq=False, kw_only=True)
class AdamW(Adam):
    """`Adam` after `w *= 1 - lr * weight_decay` (Loshchilov and Hutter, 2019).

    Args:
        learning_rate: A number or a schedule.
        beta1: The decay of m, the moving average of g.
        beta2: The decay of v, the moving average of g².
        epsilon: Keeps the divisor from zero.
        epsilon_after_correction: Adds epsilon to the corrected root, as torch and optax do.
        amsgrad: Divides by the largest v so far.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.AdamW(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.899
    """

    solver_settings = MappingProxyType({"weight_decay": 0.0})  # decay would move the optimum
    weight_decay: float = 0.01


@register
@dataclass(eq=False, kw_only=True)
class AMSGrad(Adam):
    """`Adam` that divides by the largest v so far (Reddi et al., 2018).

    Args:
        learning_rate: A number or a schedule.
        beta1: The decay of m, the moving average of g.
        beta2: The decay of v, the moving average of g².
        epsilon: Keeps the divisor from zero.
        epsilon_after_correction: Adds epsilon to the corrected root, as torch and optax do.
        amsgrad: Divides by the largest v so far.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.AMSGrad(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.9
    """

    amsgrad: bool = True


@register
@dataclass(eq=False)
class NAdam(_TwoMoments):
    """Adam with Nesterov momentum (Dozat, 2016).

    At step t the weight of m is `beta1 * (1 - 0.96 ** (t * momentum_decay) / 2)`.

    Args:
        learning_rate: A number or a schedule.
        beta1: The decay of m, the moving average of g.
        beta2: The decay of v, the moving average of g².
        epsilon: Keeps the divisor from zero.
        momentum_decay: The pace at which the momentum warms up.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.NAdam(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.894
    """

    rule = rules.nadam
    learning_rate: float | Schedule = 0.002
    momentum_decay: float = 0.004


@register
@dataclass(eq=False)
class RAdam(_TwoMoments):
    """Adam times a rectifier for the variance of v (Liu et al., 2020).

    Until v has seen enough steps to trust, `w -= lr * m / (1 - beta1**t)`.

    Args:
        learning_rate: A number or a schedule.
        beta1: The decay of m, the moving average of g.
        beta2: The decay of v, the moving average of g².
        epsilon: Keeps the divisor from zero.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.RAdam(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.8
    """

    rule = rules.radam


@register
@dataclass(eq=False)
class Adamax(_TwoMoments):
    """Adam in the maximum norm (Kingma and Ba, 2015).

    `peak = max(beta2 * peak, |g| + epsilon)`, then `w -= lr / (1 - beta1**t) * m / peak`.

    Args:
        learning_rate: A number or a schedule.
        beta1: The decay of m, the moving average of g.
        beta2: The decay of the peak.
        epsilon: Keeps the divisor from zero.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.Adamax(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.9
    """

    rule = rules.adamax
    learning_rate: float | Schedule = 0.002


@register
@dataclass(eq=False)
class RMSprop(FusedOptimizer):
    """`velocity = momentum * velocity + g / (sqrt(v) + epsilon)`, then `w -= lr * velocity`.

    v is the moving average of g², less the square of that of g if `centered` (Graves, 2013).

    Args:
        learning_rate: A number or a schedule.
        alpha: The decay of the moving averages.
        epsilon: Keeps the divisor from zero.
        momentum: The decay of the velocity.
        centered: Whether to divide by the variance of g, and not its mean square.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.RMSprop(0.01).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.9
    """

    rule = rules.rmsprop
    learning_rate: float | Schedule = 0.01
    alpha: float = setting(0.99, fraction)
    epsilon: float = 1e-8
    momentum: float = setting(0.0, up_to_one)
    centered: bool = False

    def _slots(self) -> tuple[str, ...]:
        needed = {"v": True, "m": self.centered, "velocity": self.momentum > 0}
        return tuple(slot for slot in needed if needed[slot])


@register
@dataclass(eq=False)
class Adagrad(FusedOptimizer):
    """`sum += g²`, then `w -= lr * g / (sqrt(sum) + epsilon)` (Duchi et al., 2011).

    The rate is divided by `1 + (t - 1) * lr_decay`.

    Args:
        learning_rate: A number or a schedule.
        epsilon: Keeps the divisor from zero.
        initial_accumulator: Where the sum starts.
        lr_decay: How fast the rate falls.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.Adagrad(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.9
    """

    rule = rules.adagrad
    learning_rate: float | Schedule = 0.01
    epsilon: float = 1e-10
    initial_accumulator: float = 0.0
    lr_decay: float = 0.0

    def _initial(self) -> dict[str, float]:
        return {"sum": self.initial_accumulator}


@register
@dataclass(eq=False)
class Adadelta(FusedOptimizer):
    """`w -= lr * g * sqrt((delta + epsilon) / (v + epsilon))` (Zeiler, 2012).

    v and delta are moving averages of g² and of the squared change before the rate.

    Args:
        learning_rate: A number or a schedule.
        rho: The decay of both averages.
        epsilon: Sets the size of the first steps.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.Adadelta(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 5)
        0.99968
    """

    rule = rules.adadelta
    learning_rate: float | Schedule = 1.0
    rho: float = setting(0.9, fraction)
    epsilon: float = 1e-6


@register
@dataclass(eq=False)
class Lion(FusedOptimizer):
    """`w -= lr * sign(beta1 * m + (1 - beta1) * g)`, then m follows g by beta2.

    From Chen et al., 2023.

    Args:
        learning_rate: A number or a schedule.
        beta1: The weight of m in the direction.
        beta2: The decay of m, the moving average of g.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.Lion(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.9
    """

    rule = rules.lion
    learning_rate: float | Schedule = 1e-4
    beta1: float = setting(0.9, fraction)
    beta2: float = setting(0.99, fraction)


@register
@dataclass(eq=False)
class FTRL(FusedOptimizer):
    """FTRL-Proximal (McMahan et al., 2013), whose alpha is the rate. Start the weights at zero.

    As in the paper, `l1` and `l2` weigh against the sum of all gradients so far. With
    `penalty_per_step` they count once for each step, as in the other rules.

    Args:
        learning_rate: A number or a schedule.
        beta: Added to the root of the sum of g², which damps the first steps.
        penalty_per_step: Whether the penalties count once for each step.

    Examples:
        >>> import optim
        >>> params = {"w": 1.0}
        >>> optim.FTRL(0.1).step(params, {"w": 2.0})
        >>> round(params["w"], 3)
        0.6
    """

    rule = rules.ftrl
    reads_weights = True
    solver_settings = MappingProxyType({"penalty_per_step": True})
    learning_rate: float | Schedule = 0.1
    beta: float = 1.0
    penalty_per_step: bool = False

    def _numbers(self) -> dict[str, object]:
        own = {"ridge": 0.0} if self.penalty_per_step else {"ridge": self.l2, "l2": 0.0}
        return {**super()._numbers(), **own}
