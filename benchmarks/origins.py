"""The host time that finding a launch's context and tensors takes. Needs PyTorch, and no GPU."""

import contextlib
import struct
import time
import timeit
from functools import partial

import torch

from neutrino_lab.engine.origins import Origins


def microseconds(function, number=2000):
    repeats = timeit.repeat(function, timer=time.thread_time, number=number, repeat=5)
    return 1e6 * min(repeats) / number


class Timing(torch.nn.Module):
    def forward(self, function):
        return microseconds(function)


def main():
    x, weight = torch.ones(4), torch.ones(4, 4)
    operators = {"add": partial(torch.add, x, x), "linear": partial(torch.nn.Linear(4, 4), x)}
    plain = {name: microseconds(operator) for name, operator in operators.items()}
    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Sequential(Timing())))
    with contextlib.closing(Origins()) as origins:
        for name, operator in operators.items():
            print(f"following {name}: +{microseconds(operator) - plain[name]:.2f} µs")
        print(f"context: {microseconds(origins.mark):.1f} µs")
        print(f"context within four modules: {model(origins.mark):.1f} µs")
    for count in (0, 100, 5000):
        globals().update({f"tensor{number}": torch.ones(2) for number in range(count)})
        with contextlib.closing(Origins()) as origins:
            find = partial(origins.tensors, struct.pack("2Q", x.data_ptr(), weight.data_ptr()))
            print(f"tensors, among {count} others: {microseconds(find):.0f} µs")


if __name__ == "__main__":
    main()
