"""A convolutional network with max pooling (Kim, 2014), beside a bag of words."""

from typing import Any

import torch
from torch import Size, Tensor, nn

from seqexp.errors import SeqexpError
from seqexp.models.backbone import PoolingBackbone, State, real_tokens
from seqexp.models.dropout import Dropout
from seqexp.models.linear import Linear
from seqexp.models.sequences import Sequences
from seqexp.models.stack import Stack
from seqexp.settings import Count, Natural, Share


class CNN(Stack, PoolingBackbone):
    """The first `bag_size` inputs are the first outputs too, and the convolutions read the rest.

    A layer that keeps the width is residual. Its state is the `kernel_size - 1` inputs that its
    convolution still needs.
    """

    forward_packed = Stack.forward_packed
    merges_windows = True
    keeps_length = True
    batch_first_dropout = True
    nests = True

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count = 2,
        dropout: Share = 0.5,
        kernel_size: Count = 3,
        bag_size: Natural = 0,
    ) -> None:
        super().__init__()
        if bag_size >= input_size:
            raise SeqexpError(
                f"model.bag_size={bag_size} leaves the convolutions none of the encoder's "
                f"{input_size} outputs. Set model.bag_size=0."
            )
        sizes = [input_size - bag_size] + [hidden_size] * (num_layers - 1)
        self.layers: Any = nn.ModuleList(Linear(kernel_size * n, hidden_size) for n in sizes)
        self.dropout = Dropout(dropout)
        self.bag_size, self.history = bag_size, kernel_size - 1
        self.output_size = bag_size + hidden_size
        self.members = (bag_size, hidden_size) if bag_size else (hidden_size,)

    def pool(self, y: Tensor, lengths: Tensor) -> Tensor:
        """The bag's sum over the square root of the length, and each filter's maximum."""
        real = real_tokens(y, lengths)[..., None]
        bag, filters = y.split([self.bag_size, self.members[-1]], dim=-1)
        sums = bag.where(real, 0).sum(dim=1) / lengths[:, None].sqrt()
        return torch.cat([sums, filters.where(real, -torch.inf).amax(dim=1)], dim=1)

    def _shapes(self) -> State:
        taps = self.history + 1
        return [Size([self.history, layer.in_features // taps]) for layer in self.layers]

    def mix(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        bag, x = x.split([self.bag_size, x.shape[-1] - self.bag_size], dim=-1)
        after: list[Tensor] = []
        for layer, past in zip(self.layers, state or [None] * len(self.layers), strict=True):
            x = self.dropout(x) if after else x
            taps, past = sequences.taps(x, past, self.history)
            # Autocast must not round the residuals.
            filters = layer(taps).relu().to(layer.weight.dtype)
            x = x + filters if x.shape == filters.shape else filters
            after.append(past)
        return torch.cat([bag, x], dim=-1), after
