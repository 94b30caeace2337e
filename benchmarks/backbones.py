"""Backbones alone, forwards and backwards. All get the trainer's allocator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from benchmarks import layers
from benchmarks.timing import Row, Setup, against_first
from seqexp.models.gru import GRU
from seqexp.models.kernels import rnn_vendor
from seqexp.models.lstm import LSTM
from seqexp.models.packing import Packing
from seqexp.models.qrnn import QRNN
from seqexp.training.memory import keeping_memory


def measure(setup: Setup) -> Iterator[Row]:
    with keeping_memory():
        yield from _recurrent(setup)
        if setup.device.type == "cuda":
            yield from _cudnn_calls(setup)
        yield from layers.compare(setup)


def _recurrent(setup: Setup) -> Iterator[Row]:
    """With two layers each."""
    rate = setup.rate
    # Both get the same batch, of lengths as near each other as a bucket's are.
    count = 2 if setup.short else 32
    lengths = torch.linspace(250, 225, count).long()
    x, tokens = torch.randn(count, 250, 39, device=setup.device), int(lengths.sum())
    uploaded = lengths.to(setup.device)
    theirs = nn.GRU(39, 128, 2, batch_first=True).to(setup.device)
    ours = GRU(39, 128, 2).to(setup.device)
    contenders = {
        "nn.GRU, packed, 128 units": rate(
            lambda: theirs(pack_padded_sequence(x, lengths, True))[0].data, tokens
        ),
        "gru": rate(lambda: ours(x, uploaded)[0], tokens),
    }
    yield from against_first(setup.in_turn(contenders), "tokens/s")

    for size, rows, window in [(128, count, 250), (640, min(count, 20), 105)]:
        x = torch.randn(rows, window, size, device=setup.device, requires_grad=True)
        full = torch.full((rows,), window, device=setup.device)
        models = {
            f"lstm, {size} units": LSTM(size, size, 2),
            f"qrnn, {size} units": QRNN(size, size, 2, zoneout=0),
        }
        contenders = {
            name: rate(lambda m=model.to(setup.device), x=x, n=full: m(x, n)[0], rows * window)  # noqa: B008
            for name, model in models.items()
        }
        yield from against_first(setup.in_turn(contenders), "tokens/s")


def _cudnn_calls(setup: Setup) -> Iterator[Row]:
    """Packed sequences through cuDNN's packed and padded calls, to calibrate `rnn_vendor.pads`."""
    rows, longest = (2, 20) if setup.short else (32, 250)
    for size, power in product((64, 128, 256), (0.5, 2, 5)):
        lengths = 1 + (longest - 1) * np.linspace(0, 1, rows) ** power
        packing = replace(Packing.of(lengths, setup.device), wants_state=False)
        x = torch.randn(int(packing.lengths.sum()), size, device=setup.device)
        model = LSTM(size, size, 2).to(setup.device)

        def forward(padded: bool, model=model, x=x, packing=packing) -> torch.Tensor:
            with patch.object(rnn_vendor, "pads", lambda *_: padded):
                return model.forward_packed(x, packing)[0]

        case = f"{size} units, {rows * longest / len(x):.1f} positions a token"
        contenders = {
            f"{case}, {name}": setup.rate(partial(forward, padded), len(x))
            for name, padded in [("packed call", False), ("padded call", True)]
        }
        yield from against_first(setup.in_turn(contenders), "tokens/s")
