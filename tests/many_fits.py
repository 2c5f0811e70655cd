"""Judge default fits on many awkward tables against an independent minimum: `make proofs`."""

import argparse
import functools
import hashlib
import json
import os
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import awkward_tables
import scipy.sparse
from judging import BROKEN, FAILURE, RIGHT, UNNAMED_SEPARATION, Judgement, describe, judge
from reference_optimum import Optimum, optimum
from threadpoolctl import threadpool_limits

import optim

FAILURE_SHARE = 0.01
SLOWEST_SHOWN = 10


class Outcome(NamedTuple):
    best: Optimum
    judgement: Judgement
    line: str


def cached_optimum(problem, folder):
    """Filed under the problem's own numbers, so that a changed generator meets no stale answer."""
    X = problem.X.toarray() if scipy.sparse.issparse(problem.X) else problem.X
    digest = hashlib.sha256(
        f"{problem.loss} {problem.l1} {problem.l2} {problem.intercept}".encode()
    )
    for array in (X, problem.y, problem.sample_weight):
        digest.update(b"" if array is None else array.tobytes())
    path = folder / f"{digest.hexdigest()[:24]}.json"
    if path.exists():
        return Optimum(**json.loads(path.read_text()))
    best, draft = optimum(problem), path.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(best._asdict()))
    draft.replace(path)
    return best


def run(seed, cache):
    problem = awkward_tables.problem(seed)
    best = cached_optimum(problem, cache)
    try:
        judgement = judge(problem, best)
    except Exception as error:  # one crash must not hide the other results
        judgement = Judgement(BROKEN, repr(error))
    return Outcome(best, judgement, f"seed {seed} {describe(problem, best, judgement)}")


def use_one_thread():
    threadpool_limits(1)
    optim.set_num_threads(1)


def summarise(outcomes):
    """Print the totals, and say whether they pass."""
    verdicts = Counter(outcome.judgement.verdict for outcome in outcomes)
    solvable = sum(outcome.best.exists for outcome in outcomes)
    unsure = sum(not outcome.best.sure for outcome in outcomes)
    share = verdicts[FAILURE] / max(solvable, 1)
    print("\nThe slowest fits (the first of a kind may include compiling):")
    for outcome in sorted(outcomes, key=lambda o: -o.judgement.seconds)[:SLOWEST_SHOWN]:
        print(" ", outcome.line)
    print(f"\n{len(outcomes)} problems, {solvable} with a minimum; reference unsure of {unsure}")
    print(", ".join(f"{verdict}: {count}" for verdict, count in verdicts.most_common()))
    print(f"Failures where a minimum exists: {share:.2%}")
    print(f"Time in fits: {sum(outcome.judgement.seconds for outcome in outcomes):.1f}s")
    return share < FAILURE_SHARE and set(verdicts) <= {RIGHT, FAILURE, UNNAMED_SEPARATION}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 5000), metavar=("START", "STOP"))
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path(__file__).parent.parent / "build" / "minima",
        help="the folder for the reference's minima; empty it after changing the reference",
    )
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    outcomes = []
    with ProcessPoolExecutor(options.processes, initializer=use_one_thread) as pool:
        for outcome in pool.map(functools.partial(run, cache=options.cache), range(*options.seeds)):
            outcomes.append(outcome)
            if outcome.judgement.verdict != RIGHT:
                print(outcome.line, flush=True)
    return 0 if summarise(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
