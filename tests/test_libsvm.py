import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

import optim
from optim.io import libsvm

CLEAN = "1 1:0.5 3:-2\n-1 2:10\n1 3:7\n"
MATRIX, LABELS = [[0.5, 0, -2], [0, 10, 0], [0, 0, 7]], [1, -1, 1]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libsvm")

    def write_and_read(text, name="data.txt", **keywords):
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return optim.read_libsvm(folder / name, **keywords)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(" ", "\t"),
        CLEAN.replace(" ", "   ").replace("\n", " \n "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "\ufeff# title\n" + CLEAN,
        "1 1:0.5 3:-2\n\ufeff-1 2:10\n1 3:7",
        "\n\n# a: comment\n" + CLEAN.replace("\n", " # id:3\n\n"),
        "+1 qid:7 3:-2.0 1:.5\n-1.000000 qid:7 2:1E+1\n1. 003:+7#4:1",
    ],
)
def test_files_as_people_save_them(text, read):
    X, y = read(text)
    assert (X.toarray().tolist(), y.tolist()) == (MATRIX, LABELS)
    assert X.indices.tolist() == [0, 2, 1, 2]


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
def test_compressed_files(suffix, module, read):
    packed = module.compress(CLEAN.encode())
    assert read(packed, "data" + suffix)[0].toarray().tolist() == MATRIX
    for damaged in packed[:-9], CLEAN:
        with pytest.raises(ValueError, match="cannot be read"):
            read(damaged, "data" + suffix)


def test_words_as_labels_and_empty_rows(read):
    X, y = read("spam 1:1\n2.0\nhäm 2:1\n")
    assert (X.toarray().tolist(), y.tolist()) == ([[1, 0], [0, 0], [0, 1]], ["spam", "2", "häm"])


def test_files_read_together_share_their_columns(tmp_path, read):
    (tmp_path / "train").write_text("1 0:5 2:1\n")
    (tmp_path / "test").write_text("1 2:3 3:4\n")
    pairs = optim.read_libsvm([tmp_path / "train", tmp_path / "test"])
    assert [X.toarray().tolist() for X, _ in pairs] == [[[5, 0, 1, 0]], [[0, 0, 3, 4]]]
    assert read("1 2:3 3:4", n_features=3, zero_based=True)[0].toarray().tolist() == [[0, 0, 3]]
    with pytest.raises(ValueError, match="index 0"):
        read("1 0:1", zero_based=False)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 1:1 1:2", "twice"),
        ("1 4294967298:1", "past the limit"),
        ("1 " + "9" * 5000 + ":1", "past the limit"),
        ("1 -1:1", "whole number"),
        ("1 1:0,5", "decimal point"),
        ("1 1:nan", "not a finite number"),
        ("1 1:1e999", "not a finite number"),
        ("nan 1:1", "not a finite number"),
        ("1 3:", "cut short"),
        ("1,0.5,2", "CSV"),
        ("1 0.5 2", "CSV"),
        ("1:1 2:1", "no label"),
        ("1\u00a01:1", "plain spaces"),
        ("Results", "start a title with #"),
    ],
)
def test_errors_name_the_file_line_and_cause(line, cause, ending, read):
    with pytest.raises(ValueError, match=f"data.txt, line 5: .*{cause}"):
        read((CLEAN + "\n" + line).replace("\n", ending))


@pytest.mark.parametrize(("text", "cause"), [("", "no rows"), (CLEAN.encode("utf-16"), "UTF-8")])
def test_files_that_are_not_libsvm(text, cause, read):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(libsvm, "MAX_LINE", 1000)
    with pytest.raises(ValueError, match="limit"):
        read("1 " * 10_000)


def test_values_are_those_of_pythons_float(read, rng):
    numbers = rng.integers(2**63 - 2**52, size=30_000).view(np.float64).tolist()
    words = [f"{number:.{rng.integers(25)}e}" for number in numbers]
    words += [repr(number) for number in rng.normal(size=10_000).tolist()]
    words += [str(2**53 + odd) + "0" * zeros for odd in (1, 3) for zeros in range(9)]
    words += ["1e-320", "2.2250738585072011e-308", "-0", "0." + "0" * 400 + "1e400", "1e-9999999"]
    words = [word for word in words if abs(float(word)) < np.inf]
    X, y = read("".join(f"{word} 1:{word}\n" for word in words))
    assert X.data.tobytes() == y.tobytes() == np.array(list(map(float, words))).tobytes()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_across_blocks_and_parts(ending, read, rng, monkeypatch):
    monkeypatch.setattr(libsvm, "_BLOCK", 100)
    monkeypatch.setattr(libsvm, "_PART", 16)
    dense = rng.integers(1, 99, (300, 60)) * (rng.random((300, 60)) < rng.random((300, 1)) ** 4)
    lines = [" ".join(["1", *(f"{j + 1}:{row[j]}" for j in np.flatnonzero(row))]) for row in dense]
    assert np.array_equal(read(ending.join(lines))[0].toarray(), dense)
    with pytest.raises(ValueError, match="line 301: "):
        read(ending.join([*lines, "1 x"]))


PIECES = [*"0123456789", *"::::   \n\n\r\t.-+e#,", "qid:", "1 1:1", "\0", "é", "9" * 20]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_is_refused_or_read_as_python_would(read, text):
    lines = [line.partition("#")[0].split() for line in text.replace("\r", "\n").split("\n")]
    try:
        X, _ = read(text, zero_based=True)
    except ValueError as error:
        assert "data.txt" in str(error)
        return
    rows = [[word.split(":") for word in line[1:] if word[:4] != "qid:"] for line in lines if line]
    expected = [pair for row in rows for pair in sorted((int(j), float(v)) for j, v in row)]
    assert list(zip(X.indices, X.data, strict=True)) == expected
    assert np.diff(X.indptr).tolist() == list(map(len, rows))


@pytest.mark.parametrize("name", ["a1a", "leu", "diamonds"])
def test_real_files_agree_with_scikit_learn(name, data_file, real_data):
    with lzma.open(data_file(name)) as file:
        X, y = load_svmlight_file(file)
    assert (real_data(name)[0] != X).nnz == 0
    assert np.array_equal(real_data(name)[1], y)
