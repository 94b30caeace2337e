"""What a forecast knows of the steps ahead: their calendar, and the columns known in advance."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextNumbers
from seqexp.data.stacked import Stacked

_WIDTH = 16


class KnownAhead(nn.Module):
    """Shifts and stretches each step's forecast by the features of that step.

    The state at the origin gives their coefficients, so an effect may differ between series.
    """

    def __init__(self, target: NextNumbers, size: int, horizon: int) -> None:
        super().__init__()
        self.calendar = target.calendar
        self.names = list(target.known)
        self.horizon = horizon
        counts = list(filter(None, target.known.values()))
        self.numbers = len(self.names) - len(counts)
        self.waves = 2 * len(self.calendar.periods) if self.calendar else 0
        self.embeddings = nn.ModuleList(nn.Embedding(count, _WIDTH) for count in counts)
        features = self.waves + (_WIDTH if self.names else 0)
        self.coefficients = nn.Linear(size, 2 * len(target.names) * features) if features else None
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        inputs = self.waves + 2 * self.numbers + len(self.names)
        self.hidden = nn.Linear(inputs, _WIDTH) if self.names else None

    def fields(self, corpus: Corpus) -> dict[str, Any]:
        """`upcoming` has what is known of the H rows after each, and stores each row once."""
        fields, columns = {}, []
        sequence = np.arange(len(corpus)).repeat(corpus.lengths)
        if self.calendar and self.waves:
            columns.append(self.calendar.waves(self.calendar.extended(corpus, self.horizon)))
        if self.names:
            import pandas as pd

            known = corpus.tokens["known"]
            columns.append(np.insert(known, corpus.offsets[1:].repeat(self.horizon), np.nan, 0))
            numbers = pd.DataFrame(known[:, : self.numbers]).groupby(sequence)
            fields["recent"] = numbers.ewm(halflife=32).mean().to_numpy(np.float32, copy=True)
        if columns:
            frames = np.hstack(columns)[1:]
            starts = np.append(np.arange(corpus.size) + self.horizon * sequence, len(frames))
            fields["upcoming"] = Stacked(frames, starts, self.horizon)
        return fields

    def forward(self, x: Tensor, output: Tensor, batch: Batch) -> Tensor:
        """From the (N, size) states and their (N, H, K, Q) forecasts, to forecasts."""
        if self.coefficients is None:
            return output
        features = batch.real("upcoming").unflatten(1, (self.horizon, -1))
        if self.hidden is not None:
            sizes = [self.waves, self.numbers, len(self.embeddings), self.numbers]
            waves, numbers, ids, standard = features.split(sizes, dim=2)
            recent = batch.real("recent")[:, None]
            relative = 4 * (numbers - recent) / (numbers.abs() + recent.abs())
            inputs = [waves, standard.asinh(), relative, numbers.isnan(), ids.isnan()]
            hidden = self.hidden(torch.cat(inputs, dim=2).nan_to_num())
            for embedding, column in zip(self.embeddings, ids.unbind(2), strict=True):
                hidden = hidden + embedding(column.nan_to_num().long())
            features = torch.cat([waves, nn.functional.silu(hidden)], dim=2)
        coefficients = self.coefficients(x).unflatten(1, (-1, features.shape[2]))
        shift, stretch = (coefficients @ features.mT).mT[..., None].to(output.dtype).chunk(2, dim=2)
        return output * stretch.tanh().exp() + shift  # A positive factor lets no quantiles cross.

    def origins(self, corpus: Corpus, observed: np.ndarray) -> tuple[np.ndarray, list[list[Any]]]:
        """Each sequence's last row that is no future one, and the times of the steps after it."""
        is_empty = np.isnan(observed).all(axis=1) & bool(self.names)
        rows = np.where(is_empty, 0, np.arange(corpus.size))
        origins = np.maximum.reduceat(rows, corpus.offsets[:-1]).clip(corpus.offsets[:-1])
        if self.calendar is None:
            return origins, [[]] * len(corpus)
        steps = np.arange(len(corpus) * self.horizon) + origins.repeat(self.horizon) + 1
        times = self.calendar.written(self.calendar.extended(corpus, self.horizon)[steps])
        return origins, times.reshape(len(corpus), -1).tolist()

    def shortfall(self, corpus: Corpus, sequence: int, observed: np.ndarray) -> str | None:
        """What the future rows lack. A cell may be empty if one beside a past value was too."""
        past = np.flatnonzero(~np.isnan(observed).all(axis=1))
        empty = np.isnan(corpus.by_sequence(corpus.tokens["known"])[sequence][:, : len(self.names)])
        given = empty[past[-1] + 1 :][: self.horizon] & ~empty[past].any(axis=0)
        lacking = np.pad(given, [(0, self.horizon - len(given)), (0, 0)], constant_values=True)
        if not lacking.any():
            return None
        step, column = np.argwhere(lacking)[0]
        return (
            f"Sequence {corpus.name(sequence)} has no {self.names[column]} for step {step + 1} of "
            f"its forecast. After its last value, give {self.horizon} row(s) with an empty target "
            f"and the columns that are known in advance ({', '.join(self.names)})."
        )
