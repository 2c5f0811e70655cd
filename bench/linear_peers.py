"""Fits of one objective by each library, at the loosest tolerance that comes near enough."""

import contextlib
import copy
import functools
import signal
import time
import warnings

import numpy as np
import pytest
import scipy.sparse
import sklearn.linear_model
from cells import Job
from reference_losses import objective

from optim.sklearn import LinearRegressor, LogisticRegression

GAP = 1e-6
LARGEST_HESSIAN = 8000


class Problem:
    """The sum of the losses plus the L2 term with a free intercept, or the L1 term with none."""

    def __init__(self, X, y, loss, l1, patience):
        self.X, self.y, self.l1, self.patience = X, y, int(l1), patience
        self.classes, self.loss = 1, loss
        if loss == "logistic":
            names, self.y = np.unique(y, return_inverse=True)
            self.classes, self.loss = len(names), "softmax" if len(names) > 2 else loss
        self.shared = {"l1_ratio": self.l1, "fit_intercept": not l1}

    def value(self, coef, intercept):
        return objective(self.loss, self.X, self.y, coef, intercept, self.l1, 1 - self.l1)[0]

    def _fitted(self, model, X=None):
        model.fit(self.X if X is None else X, self.y)
        return model.coef_, model.intercept_

    @functools.cached_property
    def _ours(self):
        if self.classes > 1:
            return LogisticRegression(**self.shared)
        return LinearRegressor(self.loss, **self.shared)

    @functools.cached_property
    def minimum(self):
        """From our last fit, if there was one, at a hundredth of the gap."""
        return self.value(
            *self._fitted(copy.copy(self._ours).set_params(warm_start=True, tol=1e-6))
        )

    def by_optim(self):
        model = self._ours
        job = Job(self._fitted, model).having(
            verify=lambda: self.value(model.coef_, model.intercept_) <= self.minimum * (1 + GAP)
        )
        is_long = self.classes > 2 and self.X.size * self.classes > 5e7
        return job.having(seconds=60.0) if is_long else job

    def by_peer(self, prepare, memory, key):
        """Skips a peer that cannot come near enough in twice the best peer's time.

        The search for a tolerance is slow, so `memory` keeps its outcome between runs.
        """
        if (known := memory.get(key, None)) is None:
            self._searching = True
            memory.set(key, known := self._loosest(prepare(self)))
        self._searching = False
        tolerance, seconds = known
        if tolerance is None:
            pytest.skip(f"not within {GAP} of the minimum in {seconds:.2g} s")
        self.patience = min(self.patience, max(2 * seconds, 0.1))
        return Job(prepare(self), tolerance).having(seconds=seconds)

    def _loosest(self, fit):
        goal = self.minimum * (1 + GAP)

        def attempt(tolerance):
            started, found = time.perf_counter(), None
            with warnings.catch_warnings(), _alarm(self.patience):
                warnings.simplefilter("ignore")
                found = fit(tolerance)
            seconds = time.perf_counter() - started
            return found is not None and self.value(*found) <= goal, seconds

        for tolerance in 10.0 ** -np.arange(1, 13):
            near, seconds = attempt(tolerance)
            if seconds >= self.patience > 10:
                break
            if near or seconds >= self.patience:
                also_near, fewer = attempt(3 * tolerance)  # half a step back may do
                if near or also_near:
                    return (3 * tolerance, fewer) if also_near else (tolerance, seconds)
                break
        return None, self.patience

    def scikit_learn(self, solver):
        model = sklearn.linear_model.LogisticRegression(solver=solver, **self.shared)
        # These two do not hear the alarm, so a search gives them the epochs that fit in the time.
        rationed = self._searching and solver in ("sag", "saga")
        model.max_iter = 10 if rationed else 10**5

        def fit(tol):
            started, found = time.perf_counter(), self._fitted(model.set_params(tol=tol))
            if rationed:
                pace = model.n_iter_[0] / (time.perf_counter() - started)
                model.max_iter = min(int(1.2 * self.patience * pace) + 1, 10 * model.max_iter)
            return found

        return fit

    def scikit_learn_regressor(self, solver):
        models, rows = sklearn.linear_model, len(self.y)
        if self.loss == "poisson":
            build = functools.partial(models.PoissonRegressor, alpha=1 / rows, solver=solver)
        elif self.l1:
            build = functools.partial(
                models.Lasso, 1 / rows, fit_intercept=False, precompute=solver == "gram"
            )
        else:
            build = functools.partial(models.Ridge, solver=solver)
        return lambda tol: self._fitted(build(tol=tol, max_iter=5000))

    def liblinear(self):
        library = pytest.importorskip("liblinear.liblinearutil")
        # Its own format is built outside the timing. -R leaves the intercept unpenalised.
        data = library.problem(2.0 * self.y - 1, scipy.sparse.csr_matrix(self.X))
        flags = "-s 6" if self.l1 else "-s 0 -B 1 -R"

        def fit(tol):
            model = library.train(data, library.parameter(f"{flags} -e {tol} -q"))
            size, sign = model.get_nr_feature(), model.get_labels()[0]
            w = sign * np.ctypeslib.as_array(model.w, (size + 1 - self.l1,))
            return np.pad(w[:size], (0, self.X.shape[1] - size)), 0 if self.l1 else w[size]

        return fit

    @functools.cached_property
    def _by_columns(self):
        sparse = scipy.sparse.issparse(self.X)
        return scipy.sparse.csc_matrix(self.X) if sparse else np.asfortranarray(self.X)

    def skglm(self):
        build, X = pytest.importorskip("skglm").SparseLogisticRegression, self._by_columns
        settings = {"alpha": 1 / len(self.y), **self.shared, "l1_ratio": float(self.l1)}
        self._fitted(build(**settings, max_iter=2, max_epochs=2), X)  # compiles
        return lambda tol: self._fitted(build(**settings, tol=tol, max_iter=1000), X)

    def glum(self):
        build, X = pytest.importorskip("glum").GeneralizedLinearRegressor, self._by_columns
        family = {"logistic": "binomial", "squared": "normal"}.get(self.loss, self.loss)
        settings = {"alpha": 1 / len(self.y), "family": family, **self.shared}
        return lambda tol: self._fitted(build(**settings, gradient_tol=tol, max_iter=1000), X)


def peers(loss, l1, weights, classes):
    """Each peer that minimises this objective, as a function of a Problem."""
    small, found = weights <= LARGEST_HESSIAN, {}
    if loss == "logistic":
        solvers = ["newton-cholesky"] * small + ["newton-cg", "lbfgs", "sag", "saga"]
        solvers = ["liblinear"] * (classes == 2) + ["saga"] if l1 else solvers
        build = Problem.scikit_learn
        if classes == 2:
            found["LIBLINEAR"] = Problem.liblinear
    else:
        solvers = ["gram", "cd"] if l1 else ["auto", "lsqr"]
        solvers = ["newton-cholesky", "lbfgs"] if loss == "poisson" else solvers
        build = Problem.scikit_learn_regressor
    if classes <= 2 and small:
        found["glum"] = Problem.glum
    found |= {f"scikit-learn {name}": functools.partial(build, solver=name) for name in solvers}
    if classes == 2:
        found["skglm"] = Problem.skglm
    return found


@contextlib.contextmanager
def _alarm(seconds):
    def ring(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except (TimeoutError, SystemError):  # Numba turns the one into the other
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
