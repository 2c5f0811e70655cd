"""Compare bfloat16 optimizer state with float32 state, training the network of digits.py."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from digits import accuracy, digits, epochs, new_network

import optim


def fashion_mnist(folder):
    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8)[header:]

    parts = "train", "t10k"
    images = [read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784) for part in parts]
    labels = [read(f"{part}-labels-idx1-ubyte.gz", 8) for part in parts]
    return *(X / np.float32(255) for X in images), *labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion-mnist", type=Path, metavar="FOLDER", help="default: the digits")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    folder = arguments.fashion_mnist
    X, test_X, y, test_y = fashion_mnist(folder) if folder else digits()
    for state in None, "bfloat16":
        found = []
        for seed in range(arguments.seeds):
            params, opt = new_network(X.shape[1], 256, seed), optim.AdamW(state_dtype=state)
            *_, (loss, _) = epochs(opt, params, X, y, arguments.epochs, batch=64, seed=seed)
            found.append((loss, 100 * accuracy(params, test_X, test_y)))
        (loss, right), (loss_spread, right_spread) = np.mean(found, 0), np.std(found, 0)
        print(
            f"{state or 'float32':9} training loss {loss:.4f} +- {loss_spread:.4f}, "
            f"test accuracy {right:.2f}% +- {right_spread:.2f}"
        )


if __name__ == "__main__":
    main()
