"""A first forecast from the latest seasons, which the output layer then has only to correct."""

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.stacked import Stacked
from seqexp.models.backbone import full_precision

_SEASONS = 7
"""With a season of a day, the same day of the last week is among them."""
_MOST_ROWS = 1200
"""Of a long season, only so many rows are kept, or else two seasons."""


class SeasonalAnchor(nn.Module):
    """A weighted mean of the latest seasons' levels, plus one of their shapes about those levels.

    The state at the origin gives the weights, by a season's age and by its lag from the step that
    is forecast. The values stay in the data's unit, so that a regular series is copied precisely.
    """

    def __init__(self, size: int, columns: int, horizon: int) -> None:
        super().__init__()
        self.horizon = horizon
        self.gates = nn.Linear(size, columns * (4 * _SEASONS + 1))
        nn.init.zeros_(self.gates.weight)
        nn.init.zeros_(self.gates.bias)

    def fields(self, corpus: Corpus, last: np.ndarray, season: int) -> dict[str, Stacked]:
        """`seasons` has the rows up to each, with a value as the sum of two float32 numbers.

        Args:
            last: (N, K) the last known values, with NaN before a series' first.
        """
        rows = season * int(np.clip(_MOST_ROWS // season, 2, _SEASONS))
        padded = np.insert(last, corpus.offsets[:-1].repeat(rows - 1), np.nan, axis=0)
        rounded = padded.astype(np.float32)
        frames = np.hstack([rounded, padded - rounded], dtype=np.float32)
        sequence = np.arange(len(corpus)).repeat(corpus.lengths)
        starts = np.append(np.arange(corpus.size) + (rows - 1) * sequence, len(frames))
        return {"seasons": Stacked(frames, starts, rows)}

    def forward(self, x: Tensor, batch: Batch, season: int) -> Tensor:
        """From the (N, size) states to (N, H, K) changes from the last known values."""
        # The tokens go last, since operations along a short last dimension are slow.
        gates = self.gates(x).to(self.gates.weight.dtype).T.unflatten(0, (-1, 4 * _SEASONS + 1))
        rows = batch.real("seasons").unflatten(1, (-1, 2 * len(gates))).permute(2, 1, 0)
        rounded, rest = rows.chunk(2)
        values = ((rounded - rounded[:, -1:]) + (rest - rest[:, -1:])).contiguous()
        values = values.unflatten(1, (-1, season))  # (K, seasons, season, N)

        # A season before the series began is left out, but the latest always counts.
        age = torch.arange(values.shape[1] - 1, -1, -1, device=x.device)[:, None]
        absent = torch.where(values[:, :, 0].isnan() & (age > 0), -torch.inf, 0)
        values = values.nan_to_num()
        levels = values.mean(dim=2, keepdim=True)
        shapes = values[:, :, : self.horizon] - levels

        # A product selects the logits, since the gradient of an index would need a sort on CUDA.
        ahead = torch.arange(-(-self.horizon // season), device=x.device)
        lag = (age.T + ahead[:, None]) % _SEASONS
        one_hot = torch.eye(_SEASONS, device=x.device, dtype=gates.dtype)
        choice = torch.cat([one_hot[age.T.expand_as(lag)], one_hot[lag]], dim=2).flatten(0, 1)

        def mean(terms: Tensor, logits: Tensor, prior: Tensor) -> Tensor:
            """From (K, seasons, n, N) terms to (K, seasons ahead, n, N)."""
            with full_precision(logits):
                logits = (choice @ logits).unflatten(1, lag.shape) + (prior + absent)[:, None]
            return (logits.softmax(dim=2)[:, :, :, None] * terms[:, None]).sum(dim=2)

        for_shape, for_level, gain = gates.split(2 * _SEASONS, dim=1)
        shape = mean(shapes, for_shape, -0.7 * age) * (1 + gain[:, None])
        level = mean(levels, for_level, -0.5 * age - 2 * (age > 0))
        return (level + shape).flatten(1, 2)[:, : self.horizon].permute(2, 1, 0)
