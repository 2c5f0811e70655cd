"""One step of a rule, in each library, on the same arrays."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numba
import numpy as np
import pytest
from cells import Job
from reference_rules import Reference

import optim

RATE = 1e-3
MODELS = {
    "4 arrays, 2k": "48x32,32,32x12,12",
    "200 arrays, 100k": "100*31x31,100*39",
    "4 arrays, 100k": "784x128,128,128x10,10",
    "4 arrays, 1.5M": "784x1890,1890,1890x10,10",
    "25 arrays, 30M": "12*1580x1580,13*1580",
    "5,000 arrays, 80k": "5000*16",
    "60 arrays, 6M": "20*3x3x181x183,40*183",
}
TORCH = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "nesterov": ("SGD", {"momentum": 0.9, "nesterov": True}),
    "amsgrad": ("Adam", {"amsgrad": True}),
    **{
        name.lower(): (name, {})
        for name in ("Adam", "AdamW", "NAdam", "RAdam", "Adamax", "RMSprop", "Adagrad", "Adadelta")
    },
}
TORCH_FUSES = ("SGD", "Adam", "AdamW", "Adagrad")
OPTAX = {name: ("sgd", TORCH[name][1]) for name in ("momentum", "nesterov")}
DEEPSPEED = {"adam": "Adam", "adamw": "Adam", "lion": "Lion", "adagrad": "Adagrad"}


def parse_shapes(text):
    for part in text.split(","):
        copies, _, shape = part.rpartition("*")
        yield from [tuple(map(int, shape.split("x")))] * int(copies or 1)


@dataclass
class Task:
    rule: str
    shapes: str
    dtypes: tuple = (np.float32,)
    layouts: tuple = (np.asarray, np.asarray)  # of the parameters and of the gradients
    options: dict = field(default_factory=dict)

    def arrays(self):
        rng, params, grads = np.random.default_rng(0), {}, {}
        for i, shape in enumerate(parse_shapes(self.shapes)):
            dtype = self.dtypes[i % len(self.dtypes)]
            for arrays, layout in zip((params, grads), self.layouts, strict=True):
                arrays[f"w{i}"] = layout(rng.random(shape, dtype) - 0.5)
        return params, grads

    def tensors(self):
        torch, tensors = pytest.importorskip("torch"), []
        for param, grad in zip(*(arrays.values() for arrays in self.arrays()), strict=True):
            pair = [torch.from_numpy(array) for array in (param, grad)]
            param, grad = (t.clone() if t.is_contiguous() else t for t in pair)  # torch's alignment
            tensors.append(param.requires_grad_())
            param.grad = grad
        return tensors

    def by_optim(self):
        return Job(optim.build_optimizer(self.rule, RATE, **self.options).step, *self.arrays())

    def by_numpy(self):
        return Job(Reference(self.rule, RATE).step, *self.arrays())

    def by_optim_torch(self):
        (name, settings), tensors = TORCH[self.rule], self.tensors()
        module = pytest.importorskip("optim.torch")
        return Job(getattr(module, name)(tensors, RATE, **settings, **self.options).step)

    def by_torch(self, **flavour):
        (name, settings), tensors = TORCH[self.rule], self.tensors()
        module = pytest.importorskip("torch.optim")
        return self._with_passes(
            getattr(module, name)(tensors, RATE, **settings, **flavour), tensors
        )

    def by_deepspeed(self):
        module, tensors = (
            pytest.importorskip(f"deepspeed.ops.{DEEPSPEED[self.rule].lower()}"),
            self.tensors(),
        )
        build = getattr(module, f"DeepSpeedCPU{DEEPSPEED[self.rule]}")
        return self._with_passes(
            build(tensors, RATE, weight_decay=0.01 * (self.rule == "adamw")), tensors
        )

    def _with_passes(self, optimizer, tensors):
        """torch does in passes of their own what our options do within the step."""
        import torch

        averages = [tensor.detach().clone() for tensor in tensors if "ema_decay" in self.options]

        def step():
            torch.nn.utils.clip_grad_norm_(tensors, self.options["clip_norm"], foreach=True)
            optimizer.step()
            if averages:
                with torch.no_grad():
                    torch._foreach_lerp_(averages, tensors, 1 - self.options["ema_decay"])

        return Job(step if "clip_norm" in self.options else optimizer.step)

    def by_optax(self):
        optax, jax = pytest.importorskip("optax"), pytest.importorskip("jax")
        jax.config.update("jax_enable_x64", True)
        name, settings = OPTAX.get(self.rule, (self.rule, {}))
        rule = getattr(optax, name)(RATE, **settings)
        if "clip_norm" in self.options:
            rule = optax.chain(optax.clip_by_global_norm(self.options["clip_norm"]), rule)
        params, grads = jax.tree.map(jax.numpy.array, self.arrays())

        @functools.partial(jax.jit, donate_argnums=(0, 1))
        def update(params, state, grads):
            changes, state = rule.update(grads, state, params)
            return optax.apply_updates(params, changes), state

        held = [params, rule.init(params)]

        def step():
            held[:] = update(*held, grads)
            held[0]["w0"].block_until_ready()

        return Job(step)

    def bytes_only(self):
        """Reads the gradients, and reads and writes the weights and the state, on every core."""
        opt, one = optim.build_optimizer(self.rule, RATE), np.ones(2)
        opt.step({"w": one.copy()}, {"w": one})
        written = 1 + sum(slot.ndim for slot in opt.state_dict()["state"]["w"].values())
        size, cores = sum(map(np.prod, parse_shapes(self.shapes))), optim.get_num_threads()
        parts = [
            [np.ones(size // cores, self.dtypes[0]) for _ in range(1 + written)]
            for _ in range(cores)
        ]
        pool = ThreadPoolExecutor(cores)
        return Job(lambda: list(pool.map(lambda part: _move(*part), parts)))

    def peers(self):
        plain = self.layouts == (np.asarray, np.asarray)
        found = {} if self.options else {"NumPy": self.by_numpy}
        if self.rule in TORCH:
            found["torch"] = self.by_torch
            found["torch foreach"] = functools.partial(self.by_torch, foreach=True)
            # The fused path gives wrong results on other layouts.
            if TORCH[self.rule][0] in TORCH_FUSES and plain:
                found["torch fused"] = functools.partial(self.by_torch, fused=True)
        if self.rule in DEEPSPEED and plain and self.dtypes == (np.float32,):
            found["DeepSpeed"] = self.by_deepspeed
        # JAX has one layout, and takes minutes to compile thousands of arrays.
        few = len(list(parse_shapes(self.shapes))) < 1000
        if self.rule != "ftrl" and plain and few and "ema_decay" not in self.options:
            found["optax"] = self.by_optax
        return found


@numba.njit(nogil=True)
def _move(g, a, b=None, c=None, d=None):
    for i in range(len(g)):
        a[i] += g[i]
        if b is not None:
            b[i] += g[i]
        if c is not None:
            c[i] += g[i]
        if d is not None:
            d[i] += g[i]
