"""`optim train` and `optim predict`."""

import contextlib
import dataclasses
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from optim.data.dataset import Dataset
from optim.data.labels import find_classes
from optim.io.archive import check_writable
from optim.io.libsvm import label_text, read_joined, read_rows
from optim.io.model_file import load_model, save_model
from optim.linear import evaluation
from optim.linear.fit import Fit, fit_classifier, fit_regressor
from optim.linear.losses import LOSSES, regression_loss
from optim.linear.model import LinearModel
from optim.linear.settings import Settings
from optim.runtime.checks import number
from optim.runtime.threads import set_num_threads
from optim.solve.options import OptimizerOptions

# Labels look like amounts if they take more values than this, and have fractions or few rows each.
_MANY_CLASSES, _FEW_ROWS_TO_A_CLASS = 20, 10


def train(arguments: Namespace) -> None:
    settings = _settings(arguments)
    _check_paths(arguments)
    if arguments.plot:
        with _needing_extra("--plot", "plot"):
            from . import plot
    set_num_threads(arguments.threads)
    dataset: Dataset
    with contextlib.ExitStack() as stack:
        if arguments.scheduler:
            with _needing_extra("--scheduler", "dask"):
                from optim import dask as cluster
            stack.enter_context(cluster.connect(arguments.scheduler))
            dataset, base = cluster.read_libsvm(list(map(os.path.abspath, arguments.files)))
        else:
            X, y, base = read_joined(arguments.files)
            dataset = Dataset(X, y)
        test = _read_like(arguments.test, base, dataset.width) if arguments.test else None
        if arguments.loss is None:
            _require_classes(dataset)
        fit = _fit(dataset, arguments, settings)
        model = dataclasses.replace(fit.model, index_base=base)
        report = list(_summary(dataset, fit))
        if test is not None:
            report += _metrics("test", evaluation.tally(test, model), model)
        if arguments.folds is not None:
            each = dataclasses.replace(settings, checkpoint=None)
            counts = evaluation.cross_validate(
                dataset,
                lambda rows: _fit(rows, arguments, each).model,
                arguments.folds,
                arguments.seed,
            )
            report += _metrics(f"{arguments.folds}-fold", counts, model)
    if arguments.plot:
        plot.draw(arguments.plot, fit)
    if arguments.output:
        save_model(arguments.output, model)
    print(*report, sep="\n")  # last, so that a closed pipe cannot cost the model


def predict(arguments: Namespace) -> None:
    model = load_model(arguments.model)
    labels = model.predict(_read_like(arguments.file, model.index_base, model.coef.shape[1]))
    distinct, positions = np.unique(labels, return_inverse=True)
    lines = np.array([f"{label_text(label)}\n" for label in distinct.tolist()], object)
    sys.stdout.write("".join(lines[positions]))


def _settings(arguments: Namespace) -> Settings:
    names = [field.name for field in dataclasses.fields(OptimizerOptions)]
    options = OptimizerOptions(**{name: getattr(arguments, name) for name in names})
    l1, l2 = options.strengths()
    if arguments.l1_ratio is not None:
        share = number("--l1-ratio", arguments.l1_ratio, most=1.0)
        l1, l2 = (l1 + l2) * share, (l1 + l2) * (1 - share)
    return Settings(
        l1=l1,
        l2=l2,
        intercept=not arguments.no_intercept,
        options=options,
        checkpoint=arguments.checkpoint,
        progress=not arguments.quiet and sys.stderr.isatty(),
    )


def _check_paths(arguments: Namespace) -> None:
    """Find out now, not after the fit, that a file cannot or must not be written."""
    taken = [Path(path).resolve() for path in (*arguments.files, arguments.test) if path]
    for path in filter(None, (arguments.output, arguments.plot, arguments.checkpoint)):
        if (target := check_writable(path)) in taken:
            raise ValueError(f"cannot write {path}: this command also uses it for something else")
        taken.append(target)


@contextlib.contextmanager
def _needing_extra(flag: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise RuntimeError(f"{flag} needs optim's [{extra}] extra: {error}") from error


def _read_like(path: str, base: int, width: int) -> Dataset:
    rows = read_rows(path).required(path)
    return Dataset(rows.matrix(base, width), rows.labels)


def _require_classes(dataset: Dataset) -> None:
    classes = find_classes(dataset).classes
    many = classes.dtype.kind == "f" and len(classes) > _MANY_CLASSES
    if many and (
        len(classes) > dataset.rows / _FEW_ROWS_TO_A_CLASS or (classes != np.rint(classes)).any()
    ):
        raise ValueError(
            f"the labels take {len(classes):,} values, so they look like amounts; "
            "pass --loss squared, or --loss softmax if they are classes"
        )


def _fit(dataset: Dataset, arguments: Namespace, settings: Settings) -> Fit:
    if arguments.loss is None or LOSSES[arguments.loss].classifies:
        fit = fit_classifier(dataset, settings, arguments.class_weight)
    else:
        fit = fit_regressor(dataset, regression_loss(arguments.loss, arguments.delta), settings)
    if fit.result.status in ("diverged", "nonfinite"):
        raise ArithmeticError(fit.result.message)
    if not fit.result.success:
        print("optim: warning:", fit.result.message, file=sys.stderr)
    return fit


def _summary(dataset: Dataset, fit: Fit) -> Iterator[str]:
    model, result = fit.model, fit.result
    classes = "" if model.classes is None else f", {len(model.classes)} classes"
    yield f"data: {dataset.rows} rows, {dataset.width} features{classes}"
    yield f"iterations: {result.nit} ({'converged' if result.success else 'not converged'})"
    yield f"objective: {result.fun * fit.total_weight:.10g} (mean {result.fun:.10g})"
    yield f"non-zero weights: {np.count_nonzero(model.coef)} of {model.coef.size}"


def _metrics(source: str, counts: evaluation.Tally, model: LinearModel) -> Iterator[str]:
    for name, value in evaluation.metrics(counts, model.classes).items():
        yield f"{source} {name}: {value:{'.6g' if model.classes is None else '.4f'}}"
