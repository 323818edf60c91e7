"""A transformer with random weights, whose normalisation runs a kernel of the caller's."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

WORDS, WIDTH, HEADS, LAYERS, BATCH, TOKENS = 8192, 1024, 16, 4, 8, 512
#: Fills its second argument with the rows of the first, each divided by its root mean square.
Normalise = Callable[[torch.Tensor, torch.Tensor], None]


class Rms(torch.autograd.Function):
    @staticmethod
    def forward(context, x, normalise):
        rows = x.detach().reshape(-1, WIDTH)
        out = torch.empty_like(rows)
        normalise(rows, out)
        context.save_for_backward(x)
        return out.view_as(x)

    @staticmethod
    def backward(context, gradient):
        (x,) = context.saved_tensors
        scale = (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        return scale * (gradient - x * scale**2 * (gradient * x).mean(-1, keepdim=True)), None


class Norm(nn.Module):
    def forward(self, x: torch.Tensor, normalise: Normalise) -> torch.Tensor:
        return Rms.apply(x, normalise)


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = Norm(), Norm()
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor, normalise: Normalise) -> torch.Tensor:
        qkv = self.qkv(self.attention_norm(x, normalise)).unflatten(-1, (3, HEADS, -1))
        heads = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.mix(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x, normalise))


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))

    def forward(self, tokens: torch.Tensor, normalise: Normalise) -> torch.Tensor:
        x = self.words(tokens)
        for layer in self.layers:
            x = layer(x, normalise)
        return self.head(x)


def trainer(device: str = "cuda") -> Callable[[Normalise], None]:
    """A new model, as a function that trains it for one step."""
    with torch.device(device):
        model, tokens = Gpt(), torch.randint(WORDS, (BATCH, TOKENS + 1))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step(normalise: Normalise) -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            logits = model(tokens[:, :-1], normalise)
            loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()

    return step
