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
        gates = self.gates(x).to(self.gates.weight.dtype).unflatten(1, (-1, 4 * _SEASONS + 1))
        columns = gates.shape[1]
        rows = batch.real("seasons").unflatten(1, (-1, 2 * columns))
        rounded, rest = (rows - rows[:, -1:]).chunk(2, dim=2)
        values = (rounded + rest).mT.unflatten(2, (-1, season))  # (N, K, seasons, season)
        levels = values.nan_to_num().mean(dim=3, keepdim=True)
        shapes = values.nan_to_num()[..., : self.horizon] - levels

        # The latest season always counts, with the last value in the rows that it lacks.
        age = torch.arange(values.shape[2] - 1, -1, -1, device=x.device)
        absent = torch.where(values[..., 0].isnan() & (age > 0), -torch.inf, 0)
        ahead = torch.arange(-(-self.horizon // season), device=x.device)
        lag = (age + ahead[:, None]) % _SEASONS

        def weights(logits: Tensor, prior: Tensor) -> Tensor:
            """(N, K, seasons ahead, seasons). A product has a deterministic gradient on CUDA."""
            choices = torch.eye(_SEASONS, device=x.device, dtype=logits.dtype)
            choices = torch.cat([choices[age.expand_as(lag)], choices[lag]], dim=2).flatten(0, 1)
            chosen = (logits @ choices.T).unflatten(2, lag.shape)
            return (chosen + (prior + absent)[:, :, None]).softmax(dim=3)

        for_shape, for_level, gain = gates.split(2 * _SEASONS, dim=2)
        with full_precision(gates):
            shape = weights(for_shape, -0.7 * age) @ shapes
            level = weights(for_level, -0.5 * age - 2 * (age > 0)) @ levels
        return (level + (1 + gain[..., None]) * shape).flatten(2)[..., : self.horizon].mT
