"""Whatever arrays a step is given: the right result, or an error before any write."""

import copy
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import optim


def stepped(w, g, steps=2):
    """Adam's result on plain contiguous copies."""
    params, opt = {"w": np.array(w, order="C")}, optim.Adam(0.1)
    for _ in range(steps):
        opt.step(params, {"w": np.array(g, order="C")})
    return params["w"]


@st.composite
def layouts(draw, shape):
    """A function that lays an array out with permuted axes, gaps and reversals."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1, -3])) for _ in shape]

    def lay_out(values):
        buffer = np.full([shape[axis] * abs(steps[axis]) for axis in order], 7.0, values.dtype)
        view = buffer.transpose(np.argsort(order).tolist())
        view = view[(*(slice(None, None, step) for step in steps), ...)]
        view[...] = values
        return view, buffer

    return lay_out


@given(st.data(), st.lists(st.integers(0, 5), max_size=3), st.sampled_from(["f4", "f8"]))
def test_any_layout_gives_the_same_bits(data, shape, dtype):
    w, g = (np.asarray(a, dtype) for a in np.random.default_rng(1).standard_normal((2, *shape)))
    opt, current = optim.Adam(0.1), w
    for _ in range(2):  # a new layout at each step
        current, buffer = data.draw(layouts(shape))(current)
        opt.step({"w": current}, {"w": data.draw(layouts(shape))(g)[0]})
        assert np.count_nonzero(buffer == 7) == buffer.size - current.size
    assert_array_equal(current, stepped(w, g))


def test_odd_strides_byte_order_and_alignment(rng):
    w, g = rng.standard_normal((2, 2, 1, 100))
    odd = np.lib.stride_tricks.as_strided(w.copy(), strides=(800, 24, 8))
    unaligned = np.zeros(w.nbytes + 1, "u1")[1:].view("f8").reshape(w.shape)
    unaligned[...] = w
    params = {"odd": odd, "swapped": w.astype(">f8"), "unaligned": unaligned}
    optim.Adam(0.1).step(params, {"odd": g, "swapped": g.astype(">f8"), "unaligned": g.tolist()})
    for result in params.values():
        assert_array_equal(result, stepped(w, g, 1))


def test_scalars_keep_their_types():
    params = {"float": 1.0, "f4": np.float32(1), "0-d": np.array(1.0), "empty": np.zeros((0, 3))}
    opt = optim.SGD(0.25)
    for _ in range(2):
        opt.step(params, {"float": 1, "f4": 1.0, "0-d": np.float64(1), "empty": np.zeros((0, 3))})
    assert [params[key] for key in ("float", "f4", "0-d")] == [0.5] * 3
    assert [type(value) for value in params.values()] == [float, np.float32, np.ndarray, np.ndarray]


def test_mixed_dtypes_and_read_only_gradients(rng):
    w, g = rng.standard_normal((2, 50))
    g.flags.writeable = False
    params, opt = {"single": w.astype("f4"), "double": w.copy()}, optim.Adam(0.1)
    opt.step(params, {"single": g, "double": g.astype("f4")})
    for key, dtype in ("single", "f4"), ("double", "f8"):
        assert_allclose(params[key], stepped(w, g, 1), atol=1e-6)
        assert params[key].dtype == opt.state_dict()["state"][key]["m"].dtype == dtype


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    ("param", "grad", "cause"),
    [
        (np.ones((2, 3)), np.ones(3), "shape"),
        (np.ones((2, 3)), np.ones((3, 2)), "shape"),
        (np.ones((2, 3)), 1.0, "shape"),
        (np.ones((2, 3), int), np.ones((2, 3)), "int"),
        (np.ones((2, 3), "f2"), np.ones((2, 3), "f2"), "float16"),
        (np.ones((2, 3)), np.ones((2, 3), complex), "complex"),
        (np.ones((2, 3)), "text", "real numbers"),
        (None, np.ones((2, 3)), "NumPy array"),
        (read_only(np.ones((2, 3))), np.ones((2, 3)), "read-only"),
        (np.lib.stride_tricks.as_strided(np.ones(3), (2, 3), (0, 8)), np.ones((2, 3)), "share"),
        (np.ones((2, 3)), optim.RowSparse([2], np.ones((1, 3))), "row 2"),
        (np.ones((2, 3)), optim.RowSparse([-1], np.ones((1, 3))), "row -1"),
        (np.ones((2, 3)), optim.RowSparse([0], np.ones((1, 4))), "shape"),
        (np.ones((2, 3)), ..., "no gradient"),
    ],
)
def test_bad_arguments_name_the_key_and_change_nothing(param, grad, cause, warm):
    opt, good = optim.Adam(), np.ones(4)
    if warm:
        opt.step({"good": good, "bad": np.ones((2, 3))}, {"good": good, "bad": np.ones((2, 3))})
    before, state = good.copy(), opt.state_dict()
    grads = {"good": np.ones(4)} | ({} if grad is ... else {"bad": grad})
    with pytest.raises((TypeError, ValueError, LookupError), match=cause) as raised:
        opt.step({"good": good, "bad": param}, grads)
    assert "'bad'" in str(raised.value)
    assert_array_equal(good, before)
    np.testing.assert_equal(opt.state_dict(), state)


def test_an_array_changed_in_place_is_checked_again():
    params, grads, opt = {"w": np.ones(6)}, {"w": np.ones(6)}, optim.Adam()
    opt.step(params, grads)
    params["w"].flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        opt.step(params, grads)
    with pytest.raises(ValueError, match="its state has shape"):
        opt.step({"w": np.ones(7)}, {"w": np.ones(7)})


def test_state_follows_the_name(rng):
    (a, b, c), (ga, gb, gc) = rng.standard_normal((2, 3, 5))
    opt, params = optim.Adam(0.1), {"a": a.copy(), "b": b.copy()}
    opt.step(params, {"b": gb, "a": ga, "extra": None})
    old = params["a"]
    params["a"] = old.copy()
    opt.step(params, {"a": ga, "b": gb})
    params = {"c": c.copy(), "b": params["b"], "a": params["a"]}
    opt.step(params, {"a": ga, "b": gb, "c": gc})
    assert_array_equal(old, stepped(a, ga, 1))
    for key, w, g, steps in ("a", a, ga, 3), ("b", b, gb, 3), ("c", c, gc, 1):
        assert_array_equal(params[key], stepped(w, g, steps))


def test_keys_can_take_turns_at_being_frozen(rng):
    (a, b), (ga, gb) = rng.standard_normal((2, 2, 5))
    opt, params = optim.Adam(0.1), {"a": a.copy(), "b": b.copy(), "ids": np.arange(3)}
    for turn in range(7):
        grads = {"a": None, "b": gb} if turn % 2 else {"a": ga, "b": None}
        opt.step(params, {**grads, "ids": None})
    assert_array_equal(params["a"], stepped(a, ga, 4))
    assert_array_equal(params["b"], stepped(b, gb, 3))


@pytest.mark.parametrize("warm", [False, True])
def test_tied_parameters_are_refused(warm):
    w, opt = np.ones((3, 3)), optim.SGD()
    grads = {"in": np.zeros((3, 3)), "out": np.zeros((3, 3))}
    if warm:
        opt.step({"in": w, "out": w.copy().T}, grads)
    with pytest.raises(ValueError, match="'in' and 'out' share memory"):
        opt.step({"in": w, "out": w.T}, grads)


def test_interleaved_parameters_are_not_tied():
    buffer = np.zeros(6)
    optim.SGD(1).step({"a": buffer[::2], "b": buffer[1::2]}, {"a": np.ones(3), "b": np.full(3, 2)})
    assert buffer.tolist() == [-1, -2] * 3


@pytest.mark.parametrize("warm", [False, True])
def test_gradients_that_are_parameters(warm, rng):
    buffer = rng.standard_normal(301)
    params = {"a": buffer[:100], "b": buffer[100:200], "c": buffer[201:]}
    grads = {"a": params["a"], "b": params["a"], "c": buffer[200:300]}
    opt = optim.SGD(0.5)
    if warm:
        opt.step(params, copy.deepcopy(grads))
    for _ in range(2):
        expected = {key: params[key] - 0.5 * grads[key] for key in params}
        opt.step(params, grads)
        np.testing.assert_equal(params, expected)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_bad_entries_count_as_zero_and_raise(value, rng):
    w, g = rng.standard_normal((2, 100)).astype("f4")
    spoiled, params = g.copy(), {"first": w.copy(), "spoiled": w.copy(), "last": w.copy()}
    spoiled[[3, 99]] = value
    with pytest.raises(FloatingPointError, match="of 'spoiled' has"):
        optim.Adam(0.1).step(params, {"first": g, "spoiled": spoiled, "last": g})
    assert_array_equal(params["last"], stepped(w, g, 1))
    g[[3, 99]] = 0
    assert_array_equal(params["spoiled"], stepped(w, g, 1))


def test_nests_of_dicts_and_lists():
    params = {
        "layers": [{"w": np.ones(2), "b": 1.0}, (np.ones(2),)],
        "top": np.ones(1),
        "off": [1.0],
    }
    grads = {"layers": [{"b": 4.0, "w": np.ones(2)}, [np.full(2, 2.0)]], "top": [3], "off": None}
    opt = optim.SGD(0.5)
    for _ in range(2):
        opt.step(params, grads)
    expected = {"layers": [{"w": [0, 0], "b": -3}, ([-1, -1],)], "top": [-2], "off": [1]}
    np.testing.assert_equal(params, expected)
    with pytest.raises(KeyError, match=r"'layers', 0, 'b'"):
        opt.step(params, {**grads, "layers": [{"w": np.ones(2)}, [np.ones(2)]]})
    with pytest.raises(TypeError, match="cannot change"):
        opt.step((1.0,), (1.0,))


def test_state_is_the_slots_and_later_steps_allocate_nothing():
    shape = (1000, 1000)
    params = {"c": np.ones(shape, "f4"), "f": np.ones(shape, "f4", order="F")}
    grads, opt = copy.deepcopy(params), optim.Adam()
    optim.Adam().step(params, grads)
    tracemalloc.start()
    opt.step(params, grads)
    held, peak = tracemalloc.get_traced_memory()
    assert 16e6 < held <= peak < 16.1e6
    tracemalloc.reset_peak()
    opt.step(params, grads)
    assert tracemalloc.get_traced_memory()[1] - held < 5000
    tracemalloc.stop()


@pytest.mark.parametrize("shape", [(301, 203), (1, 60_001), (60_001, 1), (70_001,), (3, 20_001)])
def test_large_arrays_in_crossed_layouts(shape, rng):
    buffer, grad = rng.normal(size=(*shape, 2)), np.asfortranarray(rng.normal(size=shape))[::-1]
    expected = buffer.copy()
    expected[..., 0] -= 0.5 * grad
    optim.SGD(0.5).step({"w": buffer[..., 0]}, {"w": grad})
    assert np.array_equal(buffer, expected)
