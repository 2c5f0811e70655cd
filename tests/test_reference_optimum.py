"""The reference that judges the linear fits is itself checked, by exact fractions and by SciPy."""

from fractions import Fraction

import awkward_tables
import numpy as np
import pytest
from reference_arithmetic import independent_columns
from reference_optimum import Problem, objective, optimum, weighted_rows
from test_linear import make, minimum

exact = np.vectorize(Fraction, otypes=[object])


def exact_ridge_minimum(problem):
    """By elimination on the normal equations, whose last pivot is twice the minimum."""
    A, loss, weight = weighted_rows(problem)
    rows = exact(np.column_stack([A, loss.y]))
    gram = (rows.T * exact(weight)) @ rows
    for j in range(A.shape[1]):
        gram[j, j] += Fraction(problem.l2) * (j > 0)
        if gram[j, j]:
            gram[j + 1 :] -= np.outer(gram[j + 1 :, j] / gram[j, j], gram[j])
    return float(gram[-1, -1] / 2)


def test_ridge_minima_of_awkward_tables_match_exact_fractions():
    problems = [p for p in map(awkward_tables.problem, range(150)) if np.prod(p.X.shape) < 600]
    assert len(problems) > 20
    for problem in problems:
        problem = problem._replace(loss="squared", l1=0.0)
        best = optimum(problem)
        assert best.sure
        assert best.value == pytest.approx(exact_ridge_minimum(problem), rel=1e-9, abs=0)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(("l1", "l2"), [(0, 0), (0, 2), (2, 0), (1, 1)])
@pytest.mark.parametrize("loss", awkward_tables.LOSSES)
def test_minima_of_tame_tables_match_scipy(rng, loss, l1, l2, intercept):
    X, y = make(loss, 150, 5)
    X, weight = np.column_stack([X, -X[:, 0]]), rng.integers(3, size=150).astype(float)
    best = optimum(Problem(loss, X, y, l1, l2, intercept, weight))
    assert best.sure and best.exists
    expected = minimum(loss, X, y, l1, l2, intercept, weight)
    assert (best.value, best.rounded) == pytest.approx((expected, expected), rel=1e-9)


def test_the_objective_survives_cancellation(rng):
    start = 1.7e15 + 1e9 * rng.random(50)
    X, y, coef = np.column_stack([start, start + rng.normal(size=50)]), np.ones(50), [0.3, -0.3]
    residuals = exact(X) @ exact(coef) + Fraction(0.1) - 1
    value = objective(Problem("squared", X, y, l2=0.0), coef, 0.1)
    assert value == pytest.approx(float(residuals @ residuals / 2), rel=1e-13)


def test_only_exact_dependence_counts():
    a, b = np.array([[1, 2, 3, 4e15], [0.5, 0, -7, 2]])
    columns = [a, 0 * a, b, a - 4 * b, a + np.array([2.0**-52, 0, 0, 0])]
    assert independent_columns(np.column_stack(columns)).tolist() == [0, 2, 4]
