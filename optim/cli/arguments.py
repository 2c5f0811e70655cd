"""The command line's grammar."""

import argparse
from typing import NoReturn

from optim import __version__
from optim.linear.losses import LOSSES

_SCHEMES = {"none": "0", "l1": "1", "l2": "2"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}\n")


def _scheme(text: str) -> int:
    return int(_SCHEMES.get(text.lower(), text))


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="optim", description="Train and apply linear models on LIBSVM files.")
    top.add_argument("--version", action="version", version=f"optim {__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    train = commands.add_parser("train", help="fit a model, and report on it")
    add = train.add_argument
    add("files", nargs="+", metavar="TRAIN", help="LIBSVM files, plain or .gz, .bz2 or .xz")
    add("--test", metavar="FILE", help="report on this file")
    add("--folds", type=int, metavar="K", help="report on K-fold cross-validation")
    add("--output", "-o", metavar="MODEL", help="write the model here")
    add("--plot", metavar="PNG", help="draw the convergence here")
    add("--checkpoint", metavar="FILE", help="save progress here, and resume from it")
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers read the files")
    add("--threads", type=int, metavar="N", help="default: every CPU")
    add("--quiet", "-q", action="store_true", help="show no progress")

    add = train.add_argument_group("the objective").add_argument
    add("--loss", choices=list(LOSSES), help="default: logistic, or softmax for several classes")
    add("--delta", type=float, default=1.0, metavar="X", help="of the Huber loss (default: 1)")
    add(
        "--regularization-scheme",
        type=_scheme,
        default=2,
        metavar="S",
        help="0 or none, 1 or l1, 2 or l2 (default)",
    )
    add(
        "--regularization-factor",
        type=float,
        default=0,
        metavar="X",
        help="1 / C (0, the default, means 1)",
    )
    add(
        "--l1-ratio", type=float, metavar="X", help="elastic net: the L1 term's share of the factor"
    )
    add("--no-intercept", action="store_true")
    add("--class-weight", choices=["balanced"])

    add = train.add_argument_group("the solver", "Each number defaults to 0.").add_argument
    add(
        "--optimizer-name",
        default="auto",
        metavar="NAME",
        help="auto (default), lbfgs, gd, adam, ...",
    )
    for name, kind, meaning in (
        ("learning-rate", float, "0 means 1"),
        ("characteristic-time", float, "the rate halves after this many passes; 0 means never"),
        ("max-iterations", int, "0 means no limit"),
        ("converging-delta-weight", float, "stop once norm(dw) / norm(w) is below this"),
        ("converging-steps", int, "in this many iterations in a row"),
        ("gd-batch-size", int, "0 means all rows"),
        ("seed", int, "of the shuffles and the folds"),
    ):
        add(f"--{name}", type=kind, default=0, metavar="N" if kind is int else "X", help=meaning)

    predict = commands.add_parser("predict", help="print one label a line")
    predict.add_argument("model", metavar="MODEL")
    predict.add_argument("file", metavar="FILE")
    return top
