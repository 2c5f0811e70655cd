"""Train a small NumPy network on scikit-learn's digits, with optim and with plain NumPy."""

import argparse
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm

import optim

RATES = {"SGD": 0.1, "Momentum": 0.01, "Nesterov": 0.01, "Adam": 0.001, "AdamW": 0.001}


class PlainNumPy:
    """The same rules, as one would write them by hand."""

    def __init__(self, name, lr):
        self.name, self.lr, self.t, self.m, self.v = name, lr, 0, {}, {}

    def step(self, params, grads):
        self.t += 1
        for key, w in params.items():
            g = grads[key]
            if self.name == "SGD":
                w -= self.lr * g
            elif self.name in ("Momentum", "Nesterov"):
                self.v[key] = v = 0.9 * self.v.get(key, 0) - self.lr * g
                w += v if self.name == "Momentum" else 0.9 * v - self.lr * g
            else:
                if self.name == "AdamW":
                    w *= 1 - 0.01 * self.lr
                self.m[key] = m = 0.9 * self.m.get(key, 0) + 0.1 * g
                self.v[key] = v = 0.999 * self.v.get(key, 0) + 0.001 * g * g
                rate = self.lr * (1 - 0.999**self.t) ** 0.5 / (1 - 0.9**self.t)
                w -= rate * m / (np.sqrt(v) + 1e-8)


def new_network(inputs, hidden, seed=0):
    rng, params = np.random.default_rng(seed), {}
    for layer, shape in enumerate([(inputs, hidden), (hidden, 10)], 1):
        params[f"W{layer}"] = rng.normal(0, (2 / shape[0]) ** 0.5, shape).astype(np.float32)
        params[f"b{layer}"] = np.zeros(shape[1], np.float32)
    return params


def forward(params, X):
    hidden = np.maximum(X @ params["W1"] + params["b1"], 0)
    return hidden, hidden @ params["W2"] + params["b2"]


def loss_and_gradients(params, X, y):
    hidden, scores = forward(params, X)
    p = np.exp(scores - scores.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    loss = -np.log(p[np.arange(len(y)), y] + 1e-30).mean()
    p[np.arange(len(y)), y] -= 1
    p /= len(y)
    back = (p @ params["W2"].T) * (hidden > 0)
    return loss, {"W1": X.T @ back, "b1": back.sum(0), "W2": hidden.T @ p, "b2": p.sum(0)}


def epochs(optimizer, params, X, y, count, batch=32, seed=0):
    """Yields each epoch's mean loss, and the seconds that its steps took."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        losses, stepping = [], 0.0
        for rows in np.array_split(rng.permutation(len(y)), len(y) // batch):
            loss, grads = loss_and_gradients(params, X[rows], y[rows])
            started = time.perf_counter()
            optimizer.step(params, grads)
            stepping += time.perf_counter() - started
            losses.append(loss)
        yield np.mean(losses), stepping


def accuracy(params, X, y):
    return (forward(params, X)[1].argmax(axis=1) == y).mean()


def digits():
    X, y = load_digits(return_X_y=True)
    return train_test_split((X / 16).astype(np.float32), y, random_state=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("--plot", type=Path, default=Path("build/digits.png"))
    arguments = parser.parse_args()
    X, test_X, y, test_y = digits()
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "epoch", "ylabel": "loss", "yscale": "log"})
    print(f"{'rule':10}{'library':9}{'accuracy':>9}{'training':>11}{'in steps':>11}")
    for name, lr in RATES.items():
        for library, build in ("optim", optim.build_optimizer), ("NumPy", PlainNumPy):
            next(epochs(build(name, lr), new_network(64, 256), X, y, 1))  # the first use compiles
            params, started = new_network(64, 256), time.perf_counter()
            run = epochs(build(name, lr), params, X, y, arguments.epochs)
            losses, seconds = zip(*tqdm(run, name, arguments.epochs, leave=False), strict=True)
            times = f"{time.perf_counter() - started:9.3f} s{sum(seconds):9.3f} s"
            print(f"{name:10}{library:9}{accuracy(params, test_X, test_y):9.1%}{times}")
            style = {"label": name} if library == "optim" else {"c": "black", "ls": ":", "lw": 1}
            axes.plot(range(1, len(losses) + 1), losses, **style)
    axes.legend(title="optim (dotted: plain NumPy)")
    arguments.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(arguments.plot)
    print(f"The loss curves are in {arguments.plot}")


if __name__ == "__main__":
    main()
