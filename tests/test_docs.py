"""The examples in the manual and in examples/ run, and the links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.S))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples(page, python):
    code = blocks(page, "python")
    for extra in "torch", "dask":
        if f"import {extra}" in code:
            pytest.importorskip(extra)
    assert python(code + "\nprint('finished')").endswith("finished")


def test_the_command_line_example(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["sh", "-ec", blocks(ROOT / "docs" / "command-line.md", "sh")]
    output = subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PATH": path})
    assert output.split()[-4:] == [b"spam", b"ham", b"spam", b"ham"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        titles = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_demo(tmp_path):
    command = [sys.executable, ROOT / "examples" / "digits.py", "--epochs", "10"]
    rows = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[1:-1]
    accuracies = [float(row.split()[2].rstrip("%")) for row in rows]
    assert len(accuracies) == 10
    assert min(accuracies) > 90
    assert accuracies[::2] == pytest.approx(accuracies[1::2], abs=0.5)
    assert (tmp_path / "build" / "digits.png").exists()
