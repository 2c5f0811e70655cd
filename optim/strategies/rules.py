"""The step rules. Each class only names its settings; the formulas run in optim_kernels.rules.

In the formulas, g is the gradient, lr the rate and t the key's step count, from 1.
"""

from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any

from optim_kernels import rules

from .fused import FusedOptimizer
from .registry import register
from .schedules import Schedule


@register
@dataclass(eq=False)
class SGD(FusedOptimizer):
    """Gradient descent: `w -= lr * g`."""

    rule = rules.sgd
    learning_rate: float | Schedule = 0.1


@register
@dataclass(eq=False)
class Momentum(FusedOptimizer):
    """Descent with a velocity (Polyak, 1964): `v = momentum * v - lr * g`, then `w += v`.

    With `nesterov`, `w += momentum * v - lr * g`. `rate_in_velocity=False` sums plain gradients and
    applies the rate afterwards, as torch does; the two differ once the rate changes.
    """

    rule = rules.momentum
    learning_rate: float | Schedule = 0.01
    momentum: float = 0.9
    nesterov: bool = False
    _: KW_ONLY
    dampening: float = 0.0
    rate_in_velocity: bool = True


@register
@dataclass(eq=False)
class Nesterov(Momentum):
    """`Momentum` that looks one step ahead (Sutskever et al., 2013)."""

    nesterov: bool = True


@dataclass(eq=False)
class _TwoMoments(FusedOptimizer):
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8


@register
@dataclass(eq=False)
class Adam(_TwoMoments):
    """Adam (Kingma and Ba, 2015), where m and v are moving averages of g and g².

    `w -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)`

    `epsilon_after_correction` adds epsilon to the corrected root instead, as torch and optax do.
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
    """`Adam` after `w *= 1 - lr * weight_decay` (Loshchilov and Hutter, 2019)."""

    solver_settings = MappingProxyType({"weight_decay": 0.0})  # decay would move the optimum
    weight_decay: float = 0.01


@register
@dataclass(eq=False, kw_only=True)
class AMSGrad(Adam):
    """`Adam` that divides by the largest v so far (Reddi et al., 2018)."""

    amsgrad: bool = True


@register
@dataclass(eq=False)
class NAdam(_TwoMoments):
    """Adam with Nesterov momentum that warms up at the pace `momentum_decay` (Dozat, 2016)."""

    rule = rules.nadam
    learning_rate: float | Schedule = 0.002
    momentum_decay: float = 0.004


@register
@dataclass(eq=False)
class RAdam(_TwoMoments):
    """Adam that is plain momentum until v has seen enough steps to trust (Liu et al., 2020)."""

    rule = rules.radam


@register
@dataclass(eq=False)
class Adamax(_TwoMoments):
    """`peak = max(beta2 * peak, |g| + epsilon)`, then `w -= lr / (1 - beta1**t) * m / peak`."""

    rule = rules.adamax
    learning_rate: float | Schedule = 0.002


@register
@dataclass(eq=False)
class RMSprop(FusedOptimizer):
    """`velocity = momentum * velocity + g / (sqrt(v) + epsilon)`, then `w -= lr * velocity`.

    v is the moving average of g², less the square of that of g if `centered` (Graves, 2013).
    """

    rule = rules.rmsprop
    learning_rate: float | Schedule = 0.01
    alpha: float = 0.99
    epsilon: float = 1e-8
    momentum: float = 0.0
    centered: bool = False

    def _slots(self) -> tuple[str, ...]:
        return ("v",) + ("m",) * self.centered + ("velocity",) * (self.momentum > 0)


@register
@dataclass(eq=False)
class Adagrad(FusedOptimizer):
    """`sum += g²`, then `w -= lr * g / (sqrt(sum) + epsilon)` (Duchi et al., 2011).

    The rate is divided by `1 + (t - 1) * lr_decay`.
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
    """

    rule = rules.adadelta
    learning_rate: float | Schedule = 1.0
    rho: float = 0.9
    epsilon: float = 1e-6


@register
@dataclass(eq=False)
class Lion(FusedOptimizer):
    """`w -= lr * sign(beta1 * m + (1 - beta1) * g)`, then m follows g by beta2.

    From Chen et al., 2023.
    """

    rule = rules.lion
    learning_rate: float | Schedule = 1e-4
    beta1: float = 0.9
    beta2: float = 0.99


@register
@dataclass(eq=False)
class FTRL(FusedOptimizer):
    """FTRL-Proximal (McMahan et al., 2013), whose alpha is the rate. Start the weights at zero.

    As in the paper, `l1` and `l2` weigh against the sum of all gradients so far. With
    `penalty_per_step` they count once for each step, as in the other rules.
    """

    rule = rules.ftrl
    reads_weights = True
    solver_settings = MappingProxyType({"penalty_per_step": True})
    learning_rate: float | Schedule = 0.1
    beta: float = 1.0
    penalty_per_step: bool = False

    def _numbers(self) -> dict[str, Any]:
        own = {} if self.penalty_per_step else {"ridge": self.l2, "l2": 0.0}
        return {**super()._numbers(), **own}
