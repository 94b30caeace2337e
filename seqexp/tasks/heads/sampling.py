"""What heads share in drawing samples: running the model token by token, and choosing a token."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from seqexp.batching.batch import Batch
from seqexp.batching.plan import Rows
from seqexp.models.backbone import State, state_fits
from seqexp.models.decoding import NextTokens
from seqexp.tasks.protocols import Sampling
from seqexp.tasks.task import Task


class Continuation:
    """Runs a model over sequences as they grow, each token once if it carries state.

    The first call takes any number of tokens, and each later call one.
    """

    def __init__(self, task: Task, **per_sequence: Tensor) -> None:
        self._task, self._per_sequence = task, per_sequence
        self._earlier: dict[str, Tensor] = {}
        self._state: State = None
        self._batch: Batch | None = None

    def __call__(self, **fields: Tensor) -> Tensor:
        """From the next (B, T, ...) values of the token fields, the (B, H) output at the last."""
        fields |= {name: torch.cat([v, fields[name]], 1) for name, v in self._earlier.items()}
        batch = self._batch_of(fields)
        if self._state is not None:
            y, self._state = self._task.next_output(batch, self._state, self._next)
            return y
        y, _, state = self._task(batch, None)
        # A state without its rows first, such as that of nn.LSTM, cannot be handed back.
        if self._task.carries_state and not self._earlier and state_fits(state, len(batch)):
            self._state = state
        else:
            self._earlier = fields
        return y[:, -1]

    def select(self, rows: Tensor) -> None:
        """Go on with these rows, each of which may come any number of times."""
        held = self._state, self._earlier, self._per_sequence
        self._state, self._earlier, self._per_sequence = tree_map(
            lambda part: None if part is None else part[rows], held
        )

    def _batch_of(self, fields: dict[str, Tensor]) -> Batch:
        tokens = next(iter(fields.values()))
        count, width = tokens.shape[:2]
        if self._batch is None or (len(self._batch), self._batch.width) != (count, width):
            lengths = torch.full((count,), width, device=tokens.device)
            rows = Rows.whole(np.arange(count), np.full(count, width))
            self._batch = Batch({}, {}, lengths, width, rows, np.zeros(count, bool), 0, 0)
            self._next = NextTokens(lengths)
        return replace(self._batch, fields=fields | self._per_sequence)


def filtered(log_probs: Tensor, sampling: Sampling) -> Tensor:
    """The (N, V) logits from which to draw, after the temperature, then top-k, then top-p."""
    if sampling.temperature == 0 or sampling.top_k == 1:
        best = log_probs.argmax(dim=-1, keepdim=True)
        return torch.full_like(log_probs, -torch.inf).scatter_(1, best, 0)
    logits = log_probs / sampling.temperature
    if sampling.top_k is None and sampling.top_p == 1:
        return logits
    ranked, ids = logits.topk(min(sampling.top_k or logits.shape[1], logits.shape[1]))
    if sampling.top_p < 1:
        probs = ranked.softmax(dim=-1)
        ranked = ranked.masked_fill(probs.cumsum(dim=-1) - probs >= sampling.top_p, -torch.inf)
    return torch.full_like(logits, -torch.inf).scatter_(1, ids, ranked)


def choose(logits: Tensor, uniform: Tensor) -> Tensor:
    """(N,) draws from the softmax of (N, K) logits, by inverting it at (N,) uniform noise."""
    # CUDA's cumsum is not deterministic, so it runs on the host.
    below = logits.softmax(dim=-1).cpu().cumsum(dim=-1, dtype=torch.float64)
    # Scaling by the total keeps its rounding from giving a chance to an entry that has none.
    point = uniform.cpu()[:, None] * below[:, -1:]
    return torch.searchsorted(below[:, :-1].contiguous(), point, right=True)[:, 0].to(logits.device)
