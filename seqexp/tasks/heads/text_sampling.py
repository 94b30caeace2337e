"""Continuing texts with a language model, many at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.data.kinds import NextSymbol
from seqexp.tasks.heads.sampling import Continuation, choose, filtered
from seqexp.tasks.protocols import Sampling
from seqexp.tasks.task import Task
from seqexp.utils.randomness import derive, draws

_LONGEST_SAMPLE = 400
_TOGETHER = 32


@dataclass
class _Text:
    """A prompt's ids, which grow. The first is the start token."""

    ids: list[int]
    seed: int
    target: NextSymbol
    sampling: Sampling
    log_probability: float = 0.0

    def __post_init__(self) -> None:
        self.given = len(self.ids)
        self._prompt = self.target.decode(self.ids[1:])
        # No token is shorter than a byte, and one more shows a space before a word.
        self._reach = 1 + max((len(stop.encode()) for stop in self.sampling.stop), default=0)

    def add(self, id_: int, log_probability: float) -> bool:
        """Returns whether the text goes on."""
        self.log_probability += log_probability
        if id_ == self.target.end:
            return False
        self.ids.append(id_)
        if self.sampling.stop:
            tail = self.target.decode(self.ids[1:][-self._reach :])
            if any(stop in tail for stop in self.sampling.stop) and self._stop() is not None:
                return False
        return len(self.ids) - self.given < (self.sampling.max_length or _LONGEST_SAMPLE)

    def _stop(self) -> int | None:
        """Where the first stop string after the prompt begins."""
        text = self.target.decode(self.ids[1:])
        found = (text.find(stop, len(self._prompt)) for stop in self.sampling.stop)
        return min((start for start in found if start >= 0), default=None)

    def line(self) -> dict[str, Any]:
        text = self.target.decode(self.ids[1:])[: self._stop()]
        return {"sample": text, "log_probability": self.log_probability}


def continue_texts(
    task: Task, log_probs: Callable[[Tensor], Tensor], target: NextSymbol,
    prompts: Sequence[str], sampling: Sampling,
) -> Iterator[dict[str, Any]]:  # fmt: skip
    """A line for each sample. Its noise follows from the seed, its prompt and its number alone.

    Args:
        log_probs: From the task's (B, H) outputs to (B, V).
    """
    asked = [(prompt, number) for prompt in prompts for number in range(sampling.count)]
    # A model without state reads all of each text again for each token.
    together = _TOGETHER if task.carries_state else 1
    for first in range(0, len(asked), together):
        texts = [
            _Text(target.encode(prompt), derive(sampling.seed, prompt, number), target, sampling)
            for prompt, number in asked[first : first + together]
        ]
        _write(task, log_probs, texts, sampling)
        yield from (text.line() for text in texts)


@torch.inference_mode()
def _write(
    task: Task, log_probs: Callable[[Tensor], Tensor], texts: list[_Text], sampling: Sampling
) -> None:
    """The rows stay at one length, so a row with a longer prompt reads while the others write."""
    device = next(task.parameters()).device
    length = min(text.given for text in texts)
    starts, rows = torch.tensor([text.ids[:length] for text in texts]).unique(
        dim=0, return_inverse=True
    )
    run = Continuation(task)
    y = run(inputs=starts.to(device))[rows.to(device)]
    run.select(rows.to(device))
    while True:
        scores = log_probs(y).cpu()
        seeds = np.array([text.seed for text in texts], np.uint64)
        uniform = (draws(seeds, np.array([length])) >> np.uint64(11)) / 2.0**53
        drawn = choose(filtered(scores, sampling), torch.from_numpy(uniform)).tolist()
        chosen = scores.numpy()[np.arange(len(texts)), drawn].tolist()
        going = [
            row
            for row, text in enumerate(texts)
            if length < text.given or text.add(drawn[row], chosen[row])
        ]
        if not going:
            return
        if len(going) < len(texts):
            texts = [texts[row] for row in going]
            run.select(torch.tensor(going, device=device))
        y = run(inputs=torch.tensor([[text.ids[length]] for text in texts], device=device))
        length += 1
