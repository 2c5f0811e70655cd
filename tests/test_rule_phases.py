"""Rules that are not elementwise, and state in blocks, each against plain NumPy."""

import copy
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import optim
from optim.strategies.fields import fraction, setting
from optim.strategies.fused import FusedOptimizer
from optim_kernels.rules import rule
from optim_kernels.step.formats import block_format


@rule
class factored:
    """Adafactor's second moment: a mean for each row and column, not for each weight."""

    settings, slots = ("decay",), ()
    arrays = dict(rows=lambda rows, columns: (rows,), columns=lambda rows, columns: (columns,))  # noqa: C408, RUF012
    inputs = ("row", "column", "array")

    def phase(h, t, array):
        squares, rows, columns = array.squares(), array.state["rows"], array.state["columns"]
        rows += (1 - h.decay) * (squares.by_row - rows)
        columns = h.decay * columns + (1 - h.decay) * squares.by_column
        array.state["columns"] = columns
        size = np.sqrt(np.mean(array.weights() ** 2))
        return rows**-0.5, columns**-0.5, size * np.sqrt(rows.sum() * (1 - h.decay**t))

    def prepare(h, t):
        return (h.lr,)

    def update(w, g, state, constants):
        lr, of_row, of_column, of_array = constants
        step = lr * of_row * of_column * of_array
        return w - step * g, state, step


@dataclass(eq=False)
class Factored(FusedOptimizer):
    rule = factored
    decay: float = setting(0.9, fraction)


def factored_reference(w, g, state, t, lr):
    state["v"] = v = 0.9 * state.get("v", 0) + 0.1 * g**2
    estimate = np.outer(v.sum(1), v.sum(0)) / v.sum() / (1 - 0.9**t)
    return w - lr * np.sqrt(np.mean(w**2)) * g / np.sqrt(estimate)


def newton_schulz(x):
    x = x / np.linalg.norm(x)
    for _ in range(5):
        x = 1.5 * x - 0.5 * x @ (x.T @ x)
    return x


@rule
class orthogonal:
    """Muon: the step is the momentum with its singular values pushed towards 1."""

    settings, slots, inputs = ("momentum",), ("m",), ("element",)

    def phase(h, t, array):
        return (newton_schulz(float(h.momentum) * array.slot("m") + array.gradient()),)

    def prepare(h, t):
        return h.lr, h.momentum

    def update(w, g, state, constants):
        lr, momentum, direction = constants
        return w - lr * direction, (momentum * state[0] + g,), lr


@dataclass(eq=False)
class Orthogonal(FusedOptimizer):
    rule = orthogonal
    momentum: float = 0.9


def orthogonal_reference(w, g, state, t, lr):
    state["m"] = 0.9 * state.get("m", 0) + g
    left, values, right = np.linalg.svd(state["m"], full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 1.5 * values - 0.5 * values**3
    return w - lr * (left * values) @ right


@block_format
class absmax:
    """Each number in 127ths of the largest in its block."""

    block, code = 256, np.int8

    def encode(values, codes, scales, length, seed):
        for slot in range(len(values)):
            largest = 0.0
            for i in range(length):
                largest = max(largest, abs(values[slot][i]))
            scales[slot][0] = largest / 127
            for i in range(length):
                codes[slot][i] = np.rint(values[slot][i] / scales[slot][0]) if largest else 0

    def decode(codes, scales, values, length):
        for slot in range(len(values)):
            for i in range(length):
                values[slot][i] = codes[slot][i] * np.float64(scales[slot][0])


def through_absmax(array):
    blocks = np.split(array.ravel(), range(256, array.size, 256))
    scales = [float(np.float32(abs(block).max() / 127)) for block in blocks]
    rounded = [np.rint(block / scale) * scale for block, scale in zip(blocks, scales, strict=True)]
    return np.concatenate(rounded).reshape(array.shape)


SHAPES = {"vector": (7,), "kernel": (4, 3, 2), "fortran": (5, 9), "chunks": (901, 131)}
RULES = [(Factored, factored_reference), (Orthogonal, orthogonal_reference)]


def arrays(rng, dtype="f8"):
    made = {key: rng.standard_normal(shape).astype(dtype) for key, shape in SHAPES.items()}
    return {**made, "fortran": np.asfortranarray(made["fortran"])}


def matrix(array):
    return array.reshape(len(array) if array.ndim > 1 else 1, -1).astype("f8")


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-12)])
@pytest.mark.parametrize(("Rule", "reference"), RULES)
def test_a_phase_sees_the_clipped_and_penalised_gradient(Rule, reference, dtype, tolerance, rng):
    optim.set_num_threads(3)
    params, opt = arrays(rng, dtype), Rule(0.1, clip_norm=100.0, clip_value=0.5, l2=0.01)
    expected = {key: matrix(w) for key, w in params.items()}
    states, counts = {key: {} for key in params}, dict.fromkeys(params, 0)
    for step in range(4):
        grads = arrays(rng, dtype)
        if step == 2:
            grads["kernel"] = None
        opt.step(params, grads)
        grads = {key: matrix(g) for key, g in grads.items() if g is not None}
        norm = np.sqrt(sum((g**2).sum() for g in grads.values()))
        for key, g in grads.items():
            counts[key] += 1
            seen = np.clip(g * 100 / norm, -0.5, 0.5) + 0.01 * expected[key]
            expected[key] = reference(expected[key], seen, states[key], counts[key], 0.1)
    for key, w in params.items():
        assert_allclose(matrix(w), expected[key], atol=tolerance)


def test_factored_state_is_small_and_a_skipped_step_leaves_it(rng):
    opt, params = Factored(skip_nonfinite=True), {"w": np.ones((30, 20))}
    opt.step(params, {"w": rng.standard_normal((30, 20))})
    state = opt.state_dict()["state"]
    assert sum(array.size for array in state["w"].values()) == 30 + 20 + 2
    opt.step(params, {"w": np.full((30, 20), np.nan)})
    assert_equal(opt.state_dict()["state"], state)


@pytest.mark.parametrize("threads", [1, 3])
def test_state_in_blocks(threads, rng):
    optim.set_num_threads(threads)
    params, opt = arrays(rng), optim.Adam(0.1, epsilon=0.1, state_dtype="absmax")
    expected = copy.deepcopy(params)
    m, v = dict.fromkeys(params, 0.0), dict.fromkeys(params, 0.0)
    for t in range(1, 5):
        grads = arrays(rng)
        opt.step(params, grads)
        for key, g in grads.items():
            mean, square = 0.9 * m[key] + (1 - 0.9) * g, 0.999 * v[key] + (1 - 0.999) * g**2
            expected[key] -= 0.1 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * mean / (square**0.5 + 0.1)
            m[key], v[key] = through_absmax(mean), through_absmax(square)
    state = opt.state_dict()["state"]
    assert sum(array.nbytes for array in state["chunks"].values()) < 2.04 * params["chunks"].size
    opt.state_dtype, opt.lr = None, 0.0
    opt.step(params, {key: np.zeros_like(w) for key, w in params.items()})
    for key, state in opt.state_dict()["state"].items():
        assert_allclose(params[key], expected[key], atol=1e-12)
        assert sorted(state) == ["carry", "m", "step", "v"]
        assert_allclose(state["m"], 0.9 * m[key], atol=1e-12)


def test_a_phase_reads_slots_out_of_their_blocks(rng):
    params, state = {"w": rng.standard_normal((40, 30))}, {}
    opt, expected = Orthogonal(0.1, state_dtype="absmax"), params["w"].copy()
    for t in range(3):
        g = rng.standard_normal((40, 30))
        opt.step(params, {"w": g})
        expected = orthogonal_reference(expected, g, state, t, 0.1)
        state["m"] = through_absmax(state["m"])
    assert_allclose(params["w"], expected, atol=1e-12)


def test_bad_entries_are_reported_from_blocks():
    with pytest.raises(FloatingPointError, match="'w'"):
        optim.Adam(epsilon=0.1, state_dtype="absmax").step({"w": 1.0}, {"w": np.nan})


@pytest.mark.parametrize("build", [Factored, lambda: Orthogonal(state_dtype="absmax")])
def test_resuming_gives_the_same_bits(build, rng, tmp_path):
    opt, params, grads = build(), arrays(rng), arrays(rng)
    opt.step(params, grads)
    optim.save_checkpoint(tmp_path / "run.npz", opt)
    loaded = build()
    optim.load_checkpoint(tmp_path / "run.npz", loaded)
    runs = [(loaded, copy.deepcopy(params)), pickle.loads(pickle.dumps((opt, params)))]
    opt.step(params, grads)
    for resumed, own in runs:
        resumed.step(own, grads)
        assert_equal(own, params)


@pytest.mark.parametrize("state_dtype", [None, "absmax"])
@pytest.mark.parametrize("Rule", [Factored, Orthogonal])
def test_torch_needs_only_a_translation(Rule, state_dtype, rng):
    torch = pytest.importorskip("torch")
    from optim.torch.fused import Fused

    class Translated(Fused, torch.optim.SGD):
        def _rule(self, group, shared):
            return Rule(**shared)

        def _names(self, rule):
            return {"step": "step"}

    params, twin = arrays(rng), Rule(0.1, state_dtype=state_dtype)
    tensors = {key: torch.tensor(w) for key, w in params.items()}
    opt = Translated(tensors.values(), lr=0.1, state_dtype=state_dtype)
    for _ in range(3):
        grads = arrays(rng)
        for key, tensor in tensors.items():
            tensor.grad = torch.tensor(grads[key])
        opt.step()
        opt.load_state_dict(opt.state_dict())
        twin.step(params, grads)
    for key, w in params.items():
        assert_array_equal(tensors[key].numpy(), w)


def test_a_rule_with_a_phase_is_a_solver(rng):
    X, weights = rng.standard_normal((60, 3)), np.ones(3)
    opt = Orthogonal(0.1, momentum=0.0)
    opt.options = optim.OptimizerOptions(gd_batch_size=20, max_iterations=40, characteristic_time=3)
    opt.optimize_weights(weights, optim.losses.Squared(), optim.Dataset(X, X @ [1.5, 0.5, 0.0]))
    assert_allclose(weights, [1.5, 0.5, 0.0], atol=0.03)


@pytest.mark.parametrize("opt", [Factored(), optim.Adam(state_dtype="absmax")])
def test_sparse_gradients_are_refused(opt):
    with pytest.raises(ValueError, match="works on whole arrays"):
        opt.step({"w": np.ones((3, 2))}, {"w": optim.RowSparse([0], np.ones((1, 2)))})


def test_an_input_of_the_wrong_shape_is_refused():
    @rule
    class short:
        settings, slots, inputs = (), (), ("column",)

        def phase(h, t, array):
            return (np.ones(array.shape[0]),)

        def prepare(h, t):
            return (h.lr,)

        def update(w, g, state, constants):
            return w - constants[1], state, constants[0]

    params = {"w": np.ones((2, 5))}
    with pytest.raises(ValueError, match=r"'w' an input by column of shape \(2,\), not \(5,\)"):
        type("Short", (FusedOptimizer,), {"rule": short})().step(params, params)
    assert (params["w"] == 1).all()


def test_an_input_may_be_a_view_of_the_weights():
    @rule
    class less_first_row:
        settings, slots, inputs = (), (), ("column",)

        def phase(h, t, array):
            return (array.weights()[0],)

        def prepare(h, t):
            return (h.lr,)

        def update(w, g, state, constants):
            return w - constants[1], state, constants[0]

    w = np.arange(1.0, 7.0).reshape(3, 2)
    expected = w - w[0]
    opt = type("LessFirstRow", (FusedOptimizer,), {"rule": less_first_row})()
    opt.step({"w": w}, {"w": np.zeros_like(w)})
    assert_array_equal(w, expected)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (0, 3), (3, 0), (257, 1), (1, 4097), (3, 5, 7)])
def test_odd_shapes_in_blocks_write_only_their_own_memory(shape, rng):
    size = int(np.prod(shape))
    memory, g = np.ones(size + 2), rng.standard_normal(shape)
    params, opt = {"w": memory[1:-1].reshape(shape)}, Orthogonal(0.1, state_dtype="absmax")
    opt.step(params, {"w": g})
    opt.load_state_dict(opt.state_dict())
    opt.lr = 0.0
    opt.step(params, {"w": g})
    assert memory[0] == memory[-1] == 1
    if size:
        expected = orthogonal_reference(1.0, matrix(np.atleast_1d(g)), {}, 1, 0.1)
        assert_allclose(memory[1:-1], expected.ravel(), atol=1e-12)


@pytest.mark.parametrize("build", [Factored, lambda: Orthogonal(state_dtype="absmax")])
def test_state_of_the_wrong_shape_is_refused(build, rng):
    opt, params = build(), {"w": np.ones((30, 20))}
    grads = {"w": rng.standard_normal((30, 20))}
    opt.step(params, grads)
    before, snapshot = params["w"].copy(), opt.state_dict()
    for name, array in snapshot["state"]["w"].items():
        cut = {**snapshot["state"]["w"], name: array.ravel()[:-1]}
        with pytest.raises(ValueError, match="'w'"):
            opt.load_state_dict({**snapshot, "state": {"w": cut}})
            opt.step(params, grads)
    assert_array_equal(params["w"], before)
