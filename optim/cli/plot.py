"""The picture of a fit's convergence."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from optim.io.archive import replacing
from optim.linear.fit import Fit


def draw(path: str, fit: Fit) -> None:
    history, figure = fit.result.history, Figure(figsize=(9, 3.5), layout="constrained")
    curves = {"objective": history.loss * fit.total_weight, "largest slope": history.gradient_norm}
    for axes, (name, values) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        known = np.flatnonzero(values > 0)
        axes.plot(known + 1, values[known], marker=".")
        axes.set(xlabel="iteration", ylabel=name, yscale="log" if len(known) else "linear")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    with replacing(path) as file:
        figure.savefig(file, format="png")
