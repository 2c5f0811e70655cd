"""Default fits on random awkward tables, against an independent minimum. `make proofs` has more."""

import awkward_tables
import pytest
from judging import (
    BROKEN,
    FAILURE,
    FALSE_BOUND,
    FALSE_SUCCESS,
    REFERENCE_BEATEN,
    UNNAMED_SEPARATION,
    describe,
    judge,
)
from reference_optimum import optimum

SEEDS = 200


@pytest.fixture(scope="module")
def fits():
    """Each seed's verdict and description."""
    fits = []
    for seed in range(SEEDS):
        problem = awkward_tables.problem(seed)
        best = optimum(problem)
        judgement = judge(problem, best)
        fits.append((judgement.verdict, f"seed {seed} {describe(problem, best, judgement)}"))
    return fits


@pytest.mark.parametrize(
    ("fault", "allowed"),
    [
        (FALSE_SUCCESS, 0),
        (FALSE_BOUND, 0),
        (UNNAMED_SEPARATION, 0),
        (BROKEN, 0),
        (REFERENCE_BEATEN, 0),
        (FAILURE, SEEDS // 100),
    ],
)
def test_default_fits_do_what_they_claim(fits, fault, allowed):
    found = [line for verdict, line in fits if verdict == fault]
    assert len(found) <= allowed, "\n".join(found)
