"""What heads share in drawing samples: running the model token by token, and choosing a token."""

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.plan import Rows
from seqexp.models.backbone import State, state_fits
from seqexp.tasks.task import Task


class Continuation:
    """Runs a model over sequences as they grow, each token once if it carries state."""

    def __init__(self, task: Task, **per_sequence: Tensor) -> None:
        self._task, self._per_sequence = task, per_sequence
        self._earlier: dict[str, Tensor] = {}
        self._state: State = None

    def __call__(self, **fields: Tensor) -> Tensor:
        """From the next (B, T, ...) values of the token fields, the (B, H) output at the last."""
        fields |= {name: torch.cat([v, fields[name]], 1) for name, v in self._earlier.items()}
        tokens = next(iter(fields.values()))
        count, width = tokens.shape[:2]
        batch = Batch(
            fields=fields | self._per_sequence,
            host={},
            lengths=torch.full((count,), width, device=tokens.device),
            width=width,
            rows=Rows.whole(np.arange(count), np.full(count, width)),
            last=np.zeros(count, bool),
            seed=0,
            epoch=0,
        )
        y, _, state = self._task(batch, self._state)
        # A state without its rows first, such as that of nn.LSTM, cannot be handed back.
        is_usable = self._task.carries_state and not self._earlier and state_fits(state, count)
        if is_usable or self._state is not None:
            self._state = state
        else:
            self._earlier = fields
        return y[:, -1]


def choose(logits: Tensor, uniform: Tensor) -> Tensor:
    """(N,) draws from the softmax of (N, K) logits, by inverting it at (N,) uniform noise."""
    # CUDA's cumsum is not deterministic, so it runs on the host.
    below = logits.softmax(dim=-1).cpu().cumsum(dim=-1)[:, :-1].to(logits.device)
    return (below <= uniform[:, None]).sum(dim=-1)
