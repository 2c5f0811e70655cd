"""Snapshots, pickles and checkpoint files."""

import copy
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from reference_rules import RULES

import optim

WARM_UP = optim.schedules.warmup(0.1, 6)


def model():
    return {"w": np.ones((3, 50), "f4", order="F"), "deep": [np.ones(2), {7: 1.0}]}


def train(opt, params, steps):
    for t in steps:
        rng = np.random.default_rng(t)
        w = np.asfortranarray(rng.standard_normal((3, 50), "f4"))
        opt.step(params, {"w": w, "deep": [rng.standard_normal(2), {7: rng.standard_normal()}]})
    return params


def by_snapshot(opt, params, fresh, path):
    fresh.load_state_dict(opt.state_dict())
    return fresh, params


def by_file(opt, params, fresh, path):
    optim.save_checkpoint(path, opt, params)
    params = model()
    optim.load_checkpoint(path, fresh, params)
    return fresh, params


def by_pickle(opt, params, fresh, path):
    return pickle.loads(pickle.dumps((opt, params)))


def by_deepcopy(opt, params, fresh, path):
    return copy.deepcopy((opt, params))


@pytest.mark.parametrize("resume", [by_snapshot, by_file, by_pickle, by_deepcopy])
@pytest.mark.parametrize("name", [*RULES, "all options"])
def test_resuming_in_mid_warm_up_gives_the_same_bits(name, resume, tmp_path):
    def build():
        if name in RULES:
            return optim.build_optimizer(name, WARM_UP)
        groups = {"deep.*": {"lr": optim.schedules.cosine(0.1, 9)}}
        return optim.AdamW(WARM_UP, state_dtype="bfloat16", ema_decay=0.9, groups=groups)

    unbroken, first = build(), build()
    expected = train(unbroken, model(), range(8))
    second, params = resume(first, train(first, model(), range(3)), build(), tmp_path / "file")
    assert_equal(train(second, params, range(3, 8)), expected)
    assert_equal(second.state_dict(), unbroken.state_dict())


def test_a_snapshot_is_a_copy_and_a_new_rate_keeps_the_moments():
    opt = optim.Adam(0.1, beta1=0.5)
    params = train(opt, model(), range(3))
    snapshot = opt.state_dict()
    kept, resumed, twin = copy.deepcopy(snapshot), optim.Adam(), copy.deepcopy(params)
    resumed.load_state_dict(snapshot)
    assert (resumed.lr, resumed.beta1) == (0.1, 0.5)
    opt.lr = resumed.lr = 0.3
    assert_equal(train(resumed, twin, [3]), train(opt, params, [3]))
    assert_equal(snapshot, kept)


@pytest.fixture
def saved(tmp_path):
    opt, path = optim.Adam(), tmp_path / "run.npz"
    optim.save_checkpoint(path, opt, train(opt, model(), range(2)))
    return path


def assert_refused(path, message, opt=None, params=None):
    opt, params = opt or optim.Adam(), params or model()
    before = copy.deepcopy((opt.state_dict(), params))
    with pytest.raises(ValueError, match=message):
        optim.load_checkpoint(path, opt, params)
    assert_equal((opt.state_dict(), params), before)


def test_a_mismatched_file_changes_nothing(saved):
    assert_refused(saved, "from Adam, not from SGD", opt=optim.SGD())
    assert_refused(saved, r"'w' is float32 \(3, 50\)", params={**model(), "w": np.ones(3, "f4")})
    assert_refused(saved, "'more' is only in params", params={**model(), "more": np.ones(3)})


def test_damage_is_found_or_harmless(saved, rng):
    whole, expected = saved.read_bytes(), optim.Adam()
    optim.load_checkpoint(saved, expected)
    for position in rng.integers(len(whole), size=150):
        saved.write_bytes(whole[:position])
        assert_refused(saved, "run.npz is damaged")
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        opt = optim.Adam()
        try:
            optim.load_checkpoint(saved, opt, model())
        except ValueError:
            assert opt.steps == 0
        else:
            assert_equal(opt.state_dict(), expected.state_dict())


def test_a_later_format_is_refused(saved):
    with zipfile.ZipFile(saved, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": "optim checkpoint", "version": 2}))
    assert_refused(saved, "format version 2")


def test_a_failed_write_keeps_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()

    def full_disk(descriptor):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        optim.save_checkpoint(saved, optim.SGD())
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_format_1_still_opens():
    opt, params, fresh = optim.Adam(), model(), optim.Adam()
    optim.load_checkpoint(Path(__file__).parent / "formats" / "checkpoint-1.npz", opt, params)
    assert_equal(train(opt, params, [2]), train(fresh, model(), range(3)))
