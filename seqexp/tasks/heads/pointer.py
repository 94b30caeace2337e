"""Copying a mark from the history: a pointer sentinel mixture (Merity et al., 2017).

The pointer chooses by distance, so that its candidates are a token field and it needs no state.
"""

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.data.corpus import Corpus

_NEVER = -1e4
"""A log-probability that stands for 0, and has a finite gradient."""


def recent_marks(corpus: Corpus, count: int, marks: int) -> np.ndarray:
    """(N, count) each token's own mark and those before it, or 0 before its sequence's start."""
    own = corpus.tokens["previous_mark"]
    positions = np.arange(corpus.size) - corpus.offsets[:-1].repeat(corpus.lengths)
    recent = np.empty((corpus.size, count), np.min_scalar_type(-marks))
    for distance in range(count):
        recent[:, distance] = np.roll(own, distance) * (positions >= distance)
    return recent


class Pointer(nn.Module):
    """Mixes a softmax over all marks with copies of the K `recent` ones. Id 0 is never copied."""

    def __init__(self, size: int, count: int) -> None:
        super().__init__()
        self.choice = nn.Linear(size, 1 + count)
        nn.init.zeros_(self.choice.weight)
        # The softmax and the last mark start level, and earlier marks by a power law.
        self.choice.bias = nn.Parameter(-2 * torch.arange(1.0 + count).clamp(min=1).log())

    def _log_weights(self, y: Tensor, recent: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the softmax (N, 1) and of the copies (N, K)."""
        absent = nn.functional.pad(recent == 0, (1, 0))
        weights = self.choice(y).float().masked_fill(absent, _NEVER).log_softmax(dim=-1)
        return weights[:, :1], weights[:, 1:]

    def log_prob(self, y: Tensor, recent: Tensor, mark: Tensor, unmixed: Tensor) -> Tensor:
        """(N,) that of each `mark`, to which the softmax gives the log-probability `unmixed`."""
        new, copies = self._log_weights(y, recent)
        copies = copies.masked_fill(recent != mark[:, None], _NEVER)
        return torch.cat([new + unmixed[:, None], copies], dim=1).logsumexp(dim=1)

    def log_probs(self, y: Tensor, recent: Tensor, unmixed: Tensor) -> Tensor:
        """(N, M) those of all marks. Training avoids this, since CUDA would scatter by sorting."""
        new, copies = self._log_weights(y, recent)
        copied = copies.new_zeros(unmixed.shape).scatter_add(1, recent.long(), copies.exp())
        return torch.logaddexp(new + unmixed, copied.log())
