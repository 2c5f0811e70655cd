"""Write the tables and the chart of docs/benchmarks.md from runs of the benchmarks."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from cells import BYTES_ONLY, ONE_THREAD, OURS
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
MARKER = "<!-- `make report` writes everything below. -->"


class Row(NamedTuple):
    name: str
    seconds: float
    peer: str | None
    peer_seconds: float | None
    notes: str

    @property
    def ratio(self):
        return self.peer and self.peer_seconds / self.seconds


def sections(run):
    """A contender's time is the best of its turns' medians."""
    times, notes = defaultdict(lambda: defaultdict(list)), {}
    for entry in run["benchmarks"]:
        info = entry["extra_info"]
        cell = info["section"], info["cell"]
        times[cell][info["contender"]].append(info.get("own_seconds", entry["stats"]["median"]))
        if info["contender"] == OURS and "note" in info:
            notes[cell] = info["note"]
    found = defaultdict(list)
    for cell, turns in times.items():
        best = {name: min(seconds) for name, seconds in turns.items()}
        ours, remarks = best.pop(OURS), [notes[cell]] if cell in notes else []
        if BYTES_ONLY in best:
            remarks.append(f"{best.pop(BYTES_ONLY) / ours:.0%} of the memory limit")
        if ONE_THREAD in best:
            remarks.append(f"{best.pop(ONE_THREAD) / ours:.2f}x one thread")
        peer = min(best, key=best.get, default=None)
        found[cell[0]].append(Row(cell[1], ours, peer, best.get(peer), "; ".join(remarks)))
    return found


def duration(seconds):
    unit, scale = (
        ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.0009995 else ("µs", 1e6)
    )
    return f"{seconds * scale:.3g} {unit}"


def table(rows):
    yield "| Case | optim | Fastest peer | Its time | Ratio | Notes |\n|---|--:|---|--:|--:|---|"
    for row in rows:
        peer = "| |"
        if row.peer:
            ratio = f"{row.ratio:.{2 if row.ratio < 10 else 0}f}x"
            ratio = f"**{ratio}**" if row.ratio < 1 else ratio
            peer = f"{row.peer} | {duration(row.peer_seconds)} | {ratio}"
        yield f"| {row.name} | {duration(row.seconds)} | {peer} | {row.notes} |"


def draw(found, path):
    figure = Figure(figsize=(8, 0.3 * len(found) + 1), layout="constrained")
    axes, names = figure.subplots(), []
    for name, rows in found.items():
        if ratios := [row.ratio for row in rows if row.peer]:
            axes.plot(ratios, [len(names)] * len(ratios), "o", c="tab:blue", alpha=0.45, mew=0)
            axes.plot(statistics.geometric_mean(ratios), len(names), "|", c="black", ms=14, mew=2)
            names.append(name.partition(",")[0])
    axes.axvline(1, c="tab:red", lw=1)
    axes.set(
        xscale="log", yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5)
    )
    axes.set_xticks([0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100])
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("speed against the fastest peer (dot: one case; bar: geometric mean)")
    axes.grid(axis="x", alpha=0.3)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="what --benchmark-json wrote")
    parser.add_argument("--rank", action="store_true", help="only print the cases, worst first")
    arguments = parser.parse_args()
    found = defaultdict(list)
    for path in arguments.runs:
        run = json.loads(path.read_text())
        for name, rows in sections(run).items():
            found[name] += rows
    if arguments.rank:
        rows = (row for rows in found.values() for row in rows)
        print(*table(sorted(rows, key=lambda row: row.ratio or 1e9)), sep="\n")
        return
    machine = run["machine_info"]
    lines = [
        f"Measured on {run['datetime'][:10]}: {machine['cpu']['brand_raw']}, "
        f"{machine['cpu']['count']} cores, Python {machine['python_version']}, "
        f"{machine['libraries']}."
    ]
    for name, rows in found.items():
        lines += [f"\n## {name}\n", *table(rows)]
    page = DOCS / "benchmarks.md"
    method = page.read_text("utf-8").partition(MARKER)[0]
    page.write_text("\n".join([method + MARKER, "", *lines, ""]), "utf-8")
    draw(found, DOCS / "benchmarks.png")


if __name__ == "__main__":
    main()
