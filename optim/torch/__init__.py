"""torch.optim's optimizers, with its signatures, numbers and state, on our kernels.

Each class only translates a parameter group into one of our rules.
"""

from typing import Any

import torch

from optim.strategies import rules

from .fused import Fused

__all__ = [
    *("SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop"),
    "SparseAdam",
]

_MOMENTS = {"step": "step", "m": "exp_avg", "v": "exp_avg_sq"}


def _moment_settings(group: dict[str, Any]) -> dict[str, Any]:
    beta1, beta2 = map(float, group["betas"])
    return {"beta1": beta1, "beta2": beta2, "epsilon": group["eps"]}


class SGD(Fused, torch.optim.SGD):
    """`torch.optim.SGD` in one pass over memory."""

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        if not group["momentum"]:
            return rules.SGD(**shared)
        settings = {name: group[name] for name in ("momentum", "dampening", "nesterov")}
        return rules.Momentum(rate_in_velocity=False, **settings, **shared)

    def _names(self, rule: Any) -> dict[str, str]:
        # torch keeps no count here, so we keep one only where a resumed run would need it.
        counted = isinstance(rule, rules.Momentum) and (rule.l1 or rule.state_dtype)
        return {"velocity": "momentum_buffer", **({"step": "step"} if counted else {})}


class _AdamFamily(Fused):
    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        settings = _moment_settings(group) | shared
        return rules.Adam(epsilon_after_correction=True, amsgrad=group["amsgrad"], **settings)

    def _names(self, rule: Any) -> dict[str, str]:
        return {**_MOMENTS, "v_max": "max_exp_avg_sq"}


class Adam(_AdamFamily, torch.optim.Adam):
    """`torch.optim.Adam` in one pass over memory."""


class AdamW(_AdamFamily, torch.optim.AdamW):
    """`torch.optim.AdamW` in one pass over memory."""


class SparseAdam(Fused, torch.optim.SparseAdam):
    """`torch.optim.SparseAdam`: only the rows in a sparse gradient are stepped."""

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        return rules.Adam(**_moment_settings(group), **shared)

    def _names(self, rule: Any) -> dict[str, str]:
        return _MOMENTS

    def _skips_rows(self, rule: Any) -> bool:
        return True


class NAdam(Fused, torch.optim.NAdam):
    """`torch.optim.NAdam` in one pass over memory."""

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        settings = _moment_settings(group) | shared
        return rules.NAdam(momentum_decay=group["momentum_decay"], **settings)

    def _names(self, rule: Any) -> dict[str, str]:
        return {**_MOMENTS, "carry": "mu_product"}


class RAdam(Fused, torch.optim.RAdam):
    """`torch.optim.RAdam` in one pass over memory."""

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        return rules.RAdam(**_moment_settings(group), **shared)

    def _names(self, rule: Any) -> dict[str, str]:
        return _MOMENTS


class Adamax(Fused, torch.optim.Adamax):
    """`torch.optim.Adamax` in one pass over memory."""

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        return rules.Adamax(**_moment_settings(group), **shared)

    def _names(self, rule: Any) -> dict[str, str]:
        return {"step": "step", "m": "exp_avg", "peak": "exp_inf"}


class RMSprop(Fused, torch.optim.RMSprop):
    """`torch.optim.RMSprop` in one pass over memory."""

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        settings = {name: group[name] for name in ("alpha", "momentum", "centered")}
        return rules.RMSprop(epsilon=group["eps"], **settings, **shared)

    def _names(self, rule: Any) -> dict[str, str]:
        return {"step": "step", "v": "square_avg", "m": "grad_avg", "velocity": "momentum_buffer"}


class Adagrad(Fused, torch.optim.Adagrad):
    """`torch.optim.Adagrad` in one pass over memory."""

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        return rules.Adagrad(
            epsilon=group["eps"],
            initial_accumulator=group["initial_accumulator_value"],
            lr_decay=group["lr_decay"],
            **shared,
        )

    def _names(self, rule: Any) -> dict[str, str]:
        return {"step": "step", "sum": "sum"}


class Adadelta(Fused, torch.optim.Adadelta):
    """`torch.optim.Adadelta` in one pass over memory."""

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        return rules.Adadelta(rho=group["rho"], epsilon=group["eps"], **shared)

    def _names(self, rule: Any) -> dict[str, str]:
        return {"step": "step", "v": "square_avg", "delta": "acc_delta"}
