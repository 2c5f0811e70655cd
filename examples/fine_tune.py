"""Fine-tune a language model with Hugging Face's transformers, on the Zen of Python.

Only the import of AdamW differs from a plain torch script. It downloads the model on first use.
"""

import argparse
import codecs
import contextlib
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

from optim.torch import AdamW  # was: from torch.optim import AdamW


def sentences():
    with contextlib.redirect_stdout(None):
        import this
    return codecs.decode(this.s, "rot13").splitlines()[2:]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--epochs", type=int, default=4)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model).train()
    batches = [tokenizer(line, return_tensors="pt").input_ids for line in sentences()]
    optimizer = AdamW(model.parameters(), lr=1e-4)
    schedule = get_linear_schedule_with_warmup(optimizer, 5, arguments.epochs * len(batches))
    for epoch in range(1, arguments.epochs + 1):
        total, started = 0.0, time.perf_counter()
        for ids in batches:
            loss = model(ids, labels=ids).loss
            loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            total += loss.item()
        print(
            f"epoch {epoch}: loss {total / len(batches):.4f}, {time.perf_counter() - started:.1f} s"
        )


if __name__ == "__main__":
    main()
