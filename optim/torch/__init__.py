"""torch.optim's optimizers, with its signatures, numbers and state, on our kernels.

Each class only translates a parameter group into one of our rules.
"""

import torch

from optim.strategies import rules
from optim.strategies.settings import RuleSettings

from .engine import Values
from .fused import Fused

__all__ = [
    *("SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop"),
    "SparseAdam",
]

_MOMENTS = {"step": "step", "m": "exp_avg", "v": "exp_avg_sq"}


def _moment_settings(group: Values) -> Values:
    beta1, beta2 = map(float, group["betas"])
    return {"beta1": beta1, "beta2": beta2, "epsilon": group["eps"]}


class SGD(Fused, torch.optim.SGD):
    """`torch.optim.SGD` in one pass over memory.

    See `optim.SGD` and `optim.Momentum` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        momentum: The decay of the velocity.
        dampening: The share of g that is left out of the velocity.
        weight_decay: Adds this times w to the gradient.
        nesterov: Whether to look one step ahead.
        maximize: Whether to ascend.
        foreach: Accepted, and of no effect.
        differentiable: Must be False.
        fused: Accepted, and of no effect.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.SGD([w], lr=0.1).step()
        >>> round(w.item(), 3)
        0.8
    """

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        if not group["momentum"]:
            return rules.SGD(**shared)
        settings = {name: group[name] for name in ("momentum", "dampening", "nesterov")}
        return rules.Momentum(rate_in_velocity=False, **settings, **shared)

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        # torch keeps no count here, so we keep one only where a resumed run would need it.
        counted = isinstance(rule, rules.Momentum) and (rule.l1 or rule.state_dtype)
        return {"velocity": "momentum_buffer", **({"step": "step"} if counted else {})}


class _AdamFamily(Fused):
    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        settings = _moment_settings(group) | shared
        return rules.Adam(epsilon_after_correction=True, amsgrad=group["amsgrad"], **settings)

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        return {**_MOMENTS, "v_max": "max_exp_avg_sq"}


class Adam(_AdamFamily, torch.optim.Adam):
    """`torch.optim.Adam` in one pass over memory.

    See `optim.Adam` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        betas: The decays of the averages of g and g².
        eps: Keeps the divisor from zero.
        weight_decay: Adds this times w to the gradient.
        amsgrad: Divides by the largest second moment so far.
        foreach: Accepted, and of no effect.
        maximize: Whether to ascend.
        capturable: Accepted, and of no effect.
        differentiable: Must be False.
        fused: Accepted, and of no effect.
        decoupled_weight_decay: Shrinks the weights by `lr * weight_decay` instead.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.Adam([w], lr=0.1).step()
        >>> round(w.item(), 3)
        0.9
    """


class AdamW(_AdamFamily, torch.optim.AdamW):
    """`torch.optim.AdamW` in one pass over memory.

    See `optim.AdamW` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        betas: The decays of the averages of g and g².
        eps: Keeps the divisor from zero.
        weight_decay: Shrinks the weights by `lr` times this.
        amsgrad: Divides by the largest second moment so far.
        maximize: Whether to ascend.
        foreach: Accepted, and of no effect.
        capturable: Accepted, and of no effect.
        differentiable: Must be False.
        fused: Accepted, and of no effect.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.AdamW([w], lr=0.1).step()
        >>> round(w.item(), 3)
        0.899
    """


class SparseAdam(Fused, torch.optim.SparseAdam):
    """`torch.optim.SparseAdam`: only the rows in a sparse gradient are stepped.

    See `optim.Adam` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        betas: The decays of the averages of g and g².
        eps: Keeps the divisor from zero.
        maximize: Whether to ascend.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0]).to_sparse()
        >>> optim.torch.SparseAdam([w], lr=0.1).step()
        >>> round(w.item(), 3)
        0.9
    """

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        return rules.Adam(**_moment_settings(group), **shared)

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        return _MOMENTS

    def _skips_rows(self, rule: RuleSettings) -> bool:
        return True


class NAdam(Fused, torch.optim.NAdam):
    """`torch.optim.NAdam` in one pass over memory.

    See `optim.NAdam` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        betas: The decays of the averages of g and g².
        eps: Keeps the divisor from zero.
        weight_decay: Adds this times w to the gradient.
        momentum_decay: The pace at which the momentum warms up.
        decoupled_weight_decay: Shrinks the weights by `lr * weight_decay` instead.
        foreach: Accepted, and of no effect.
        maximize: Whether to ascend.
        capturable: Accepted, and of no effect.
        differentiable: Must be False.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.NAdam([w], lr=0.1).step()
        >>> round(w.item(), 3)
        0.894
    """

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        settings = _moment_settings(group) | shared
        return rules.NAdam(momentum_decay=group["momentum_decay"], **settings)

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        return {**_MOMENTS, "carry": "mu_product"}


class RAdam(Fused, torch.optim.RAdam):
    """`torch.optim.RAdam` in one pass over memory.

    See `optim.RAdam` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        betas: The decays of the averages of g and g².
        eps: Keeps the divisor from zero.
        weight_decay: Adds this times w to the gradient.
        decoupled_weight_decay: Shrinks the weights by `lr * weight_decay` instead.
        foreach: Accepted, and of no effect.
        maximize: Whether to ascend.
        capturable: Accepted, and of no effect.
        differentiable: Must be False.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.RAdam([w], lr=0.1).step()
        >>> round(w.item(), 3)
        0.8
    """

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        return rules.RAdam(**_moment_settings(group), **shared)

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        return _MOMENTS


class Adamax(Fused, torch.optim.Adamax):
    """`torch.optim.Adamax` in one pass over memory.

    See `optim.Adamax` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        betas: The decays of the averages of g and g².
        eps: Keeps the divisor from zero.
        weight_decay: Adds this times w to the gradient.
        foreach: Accepted, and of no effect.
        maximize: Whether to ascend.
        differentiable: Must be False.
        capturable: Accepted, and of no effect.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.Adamax([w], lr=0.1).step()
        >>> round(w.item(), 3)
        0.9
    """

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        return rules.Adamax(**_moment_settings(group), **shared)

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        return {"step": "step", "m": "exp_avg", "peak": "exp_inf"}


class RMSprop(Fused, torch.optim.RMSprop):
    """`torch.optim.RMSprop` in one pass over memory.

    See `optim.RMSprop` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        alpha: The decay of the moving averages.
        eps: Keeps the divisor from zero.
        weight_decay: Adds this times w to the gradient.
        momentum: The decay of the velocity.
        centered: Whether to divide by the variance of g.
        capturable: Accepted, and of no effect.
        foreach: Accepted, and of no effect.
        maximize: Whether to ascend.
        differentiable: Must be False.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.RMSprop([w], lr=0.01).step()
        >>> round(w.item(), 3)
        0.9
    """

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        settings = {name: group[name] for name in ("alpha", "momentum", "centered")}
        return rules.RMSprop(epsilon=group["eps"], **settings, **shared)

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        return {"step": "step", "v": "square_avg", "m": "grad_avg", "velocity": "momentum_buffer"}


class Adagrad(Fused, torch.optim.Adagrad):
    """`torch.optim.Adagrad` in one pass over memory.

    See `optim.Adagrad` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        lr_decay: How fast the rate falls.
        weight_decay: Adds this times w to the gradient.
        initial_accumulator_value: Where the sum of g² starts.
        eps: Keeps the divisor from zero.
        foreach: Accepted, and of no effect.
        maximize: Whether to ascend.
        differentiable: Must be False.
        fused: Accepted, and of no effect.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.Adagrad([w], lr=0.1).step()
        >>> round(w.item(), 3)
        0.9
    """

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        return rules.Adagrad(
            epsilon=group["eps"],
            initial_accumulator=group["initial_accumulator_value"],
            lr_decay=group["lr_decay"],
            **shared,
        )

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        return {"step": "step", "sum": "sum"}


class Adadelta(Fused, torch.optim.Adadelta):
    """`torch.optim.Adadelta` in one pass over memory.

    See `optim.Adadelta` for the formula and its paper.

    Args:
        params: Tensors, (name, tensor) pairs, or dicts that define groups.
        lr: The learning rate.
        rho: The decay of both averages.
        eps: Keeps the divisor from zero.
        weight_decay: Adds this times w to the gradient.
        foreach: Accepted, and of no effect.
        capturable: Accepted, and of no effect.
        maximize: Whether to ascend.
        differentiable: Must be False.

    Examples:
        >>> import optim.torch, torch
        >>> w = torch.ones(1)
        >>> w.grad = torch.tensor([2.0])
        >>> optim.torch.Adadelta([w], lr=0.1).step()
        >>> round(w.item(), 4)
        0.9997
    """

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        return rules.Adadelta(rho=group["rho"], epsilon=group["eps"], **shared)

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        return {"step": "step", "v": "square_avg", "delta": "acc_delta"}
