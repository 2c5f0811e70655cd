"""Default fits on random awkward problems: correlated, repeated, offset and ill-scaled columns."""

import numpy as np
import pytest
import scipy.sparse
from reference_losses import LOSSES, objective
from test_linear import estimator


def awkward_problem(seed):
    rng = np.random.default_rng(seed)
    name, density = rng.choice(list(LOSSES)), rng.choice([1, 0.2, 0.02])
    rows, width = int(10 ** rng.uniform(1.5, 3)), int(10 ** rng.uniform(0, 2.8))
    X = rng.normal(size=(rows, width)) + rng.choice([0, 1, 5]) * rng.normal(size=(rows, 1))
    X = (X + rng.choice([0, 0, 3])) * (rng.random(X.shape) < density)
    if rng.random() < 0.2:
        X[:, width // 2 : width // 2 * 2] = X[:, : width // 2]
    z = X @ rng.normal(size=(width, 3))
    z *= rng.choice([1, 3]) / (z.std() + 1e-9)
    noisy = z + rng.gumbel(size=z.shape)
    labels = {
        "logistic": noisy[:, :2].argmax(axis=1),
        "softmax": np.r_[0, 1, 2, noisy[3:].argmax(axis=1)],
        "poisson": rng.poisson(np.exp(np.minimum(z[:, 0], 6))),
    }
    X *= 10 ** (rng.choice([0, 1, 3]) * rng.uniform(-1, 1, width))
    X = scipy.sparse.csr_array(X) if density < 1 else X
    y = labels.get(name, noisy[:, 0] * rng.choice([1, 100]))
    return name, X, y, 10 ** rng.uniform(-2, 2), rng.choice([0, 0.5, 1]), rng.random() < 0.7


@pytest.mark.parametrize("seed", range(150))
def test_a_default_fit_is_within_its_gap(seed):
    name, X, y, strength, share, intercept = awkward_problem(seed)
    model = estimator(name, strength, l1_ratio=share, fit_intercept=intercept).fit(X, y)
    assert model.result_.success
    found, l1 = model.objective_, strength * share

    # A far tighter fit stands for the minimum, once the plain formulas confirm it.
    model.set_params(warm_start=True, tol=1e-10).fit(X, y)
    w = np.atleast_2d(model.coef_)
    best, slopes, _ = objective(name, X, y, w, model.intercept_, l1, strength - l1)
    residuals = np.where(w != 0, slopes + l1 * np.sign(w), np.maximum(abs(slopes) - l1, 0))
    assert (abs(residuals) <= 1e-4 * (abs(X).sum(axis=0) + strength)).all()
    assert found <= best * (1 + 1e-6)
