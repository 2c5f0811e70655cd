"""What a Dataset shows to an editor, and how it is stored."""

import inspect
import pickle

from conftest import ROOT

import optim


def test_its_signature():
    assert list(inspect.signature(optim.Dataset).parameters) == ["X", "y", "sample_weight"]


def test_a_pickle_from_the_first_release():
    """Commit 0323a64 pickled `Dataset([[1.0, 2], [3, 4]], [0, 1], [1, 3])`."""
    data = pickle.loads((ROOT / "tests" / "formats" / "dataset.pickle").read_bytes())
    assert type(data) is optim.Dataset
    assert data.X.tolist() == [[1, 2], [3, 4]]
    assert (data.y.tolist(), data.sample_weight.tolist()) == ([0, 1], [1, 3])
