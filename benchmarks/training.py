"""Training steps of two models with random weights, which give the same bits on every run."""

import multiprocessing
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import torch
from torch import nn

import neutrino_lab as lab

MODELS = ("gpt2", "resnet50")
_LAYERS = {"gpt2": 12, "short gpt2": 4}
_WORDS, _WIDTH, _HEADS, _TOKENS = 50257, 768, 12, 128


class Gpt2(nn.Module):
    """With 12 layers, it has the 124 million parameters of GPT-2."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(_WORDS, _WIDTH), nn.Embedding(1024, _WIDTH)
        nn.init.normal_(self.words.weight, std=0.02)
        options = {"activation": "gelu", "batch_first": True, "norm_first": True}
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, **options) for _ in range(layers)
        )
        self.norm = nn.LayerNorm(_WIDTH)
        self.mask = nn.Transformer.generate_square_subsequent_mask(_TOKENS)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.words(tokens) + self.places.weight[:_TOKENS]
        for layer in self.layers:
            x = layer(x, self.mask, is_causal=True)
        return (self.norm(x) @ self.words.weight.T).flatten(0, 1)


def trainer(name: str) -> Callable[[], torch.Tensor]:
    """A new model, as a function that takes one step and returns the loss."""
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    with torch.device("cuda"):
        if name in _LAYERS:
            model: nn.Module = Gpt2(_LAYERS[name])
            inputs, labels = torch.randint(_WORDS, (2, 2, _TOKENS))
            optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
        else:
            from torchvision.models import resnet50

            model = resnet50()
            inputs, labels = torch.randn(2, 3, 224, 224), torch.randint(1000, (2,))
            optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def fill_cache(models: Sequence[str], probes: Sequence[str]) -> None:
    """Instrument the models' kernels in several processes, as each takes about a second."""
    shares = max(1, len(os.sched_getaffinity(0)) * 3 // 4 // len(models))
    jobs = list(product(models, range(shares)))
    with ProcessPoolExecutor(len(jobs), multiprocessing.get_context("spawn")) as pool:
        for job in [pool.submit(_instrument, name, probes, n, shares) for name, n in jobs]:
            job.result()


def _instrument(name: str, probes: Sequence[str], share: int, shares: int) -> None:
    step = trainer(name)
    with lab.profile("none") as trace:
        step(), step()
    kernels = sorted({each.kernel for each in trace.all_launches})[share::shares]
    for probe in probes:
        # An optimiser's first step differs from the later ones.
        step = trainer(name)
        with lab.profile(
            probe, kernel=[f"re:^{re.escape(each)}$" for each in kernels], memusage=True
        ):
            step(), step()
