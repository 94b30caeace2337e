"""One sequence, run piece by piece with carried state."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus, Example
from seqexp.data.record import Record
from seqexp.errors import SeqexpError
from seqexp.library.trained import Trained
from seqexp.models.backbone import State
from seqexp.runs.directory import plain
from seqexp.tasks.objective import TokenObjective
from seqexp.training.evaluation import to_array

_TRIAL = 64


class Stream:
    """Online inference on one sequence, which `Model.stream` starts.

    Each token passes through the model once, and the final result equals that of `predict`.
    """

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self._task = trained.task
        self._streamer = trained.codec.streamer()
        self._presenter = self._task.objective.presenter()
        self._pieces: list[Example] = []
        self._ys: list[Tensor] = []
        self._state: State = None
        self._ended = False

    def feed(self, piece: Any) -> None:
        """Run the next piece, of any length.

        Args:
            piece: As one input of `Model.predict`: `(samples, rate)` for speech, or a (T, D) array.
        """
        if self._ended:
            raise SeqexpError("This stream has ended. Start another with stream().")
        if piece is None:
            raise SeqexpError("A piece cannot be None. Call end() after the last one.")
        self._run(self._streamer(piece))

    @torch.no_grad()
    def _run(self, example: Example | None) -> None:
        if example is None:
            return
        example = self._trained.codec.with_labels(example, Record("stream", None), Counter())
        with self._trained.configured() as machine, machine.autocast():
            if not self._pieces:
                self._refuse_subsampling(example)
            _, batch = self._batch(example, self._presenter)
            y, _, self._state = self._task.eval()(batch, self._state)
        self._pieces.append(example)
        self._ys.append(y)

    def _refuse_subsampling(self, example: Example) -> None:
        """A short piece would not show it, so its first token is repeated."""
        tokens: Any = {name: np.repeat(v[:1], _TRIAL, axis=0) for name, v in example.tokens.items()}
        trial, _ = self._batch(replace(example, tokens=tokens))
        if self._trained.experiment.probe(self._task).subsamples(trial):
            raise SeqexpError(
                "This backbone subsamples, so the lengths of the pieces would change its outputs. "
                "Use predict on whole sequences."
            )

    @torch.no_grad()
    def result(self) -> dict[str, Any] | None:
        """What `predict` says of the tokens so far. `None` before the first."""
        if not self._pieces:
            return None
        pieces = [piece.tokens for piece in self._pieces]
        tokens: Any = {name: np.concatenate([p[name] for p in pieces]) for name in pieces[0]}
        with self._trained.configured() as machine:
            corpus, batch = self._batch(replace(self._pieces[-1], tokens=tokens))
            y = torch.cat(self._ys, dim=1)
            objective: Any = self._task.objective
            if isinstance(objective, TokenObjective):
                with machine.autocast():
                    scores = objective.score(y[0], batch)
            else:
                scores = objective.score(y.float(), batch.tensor(np.array([y.shape[1]])), batch)
            arrays = {name: to_array(values) for name, values in scores.items()}
            (line,) = objective.predict(corpus, lambda: arrays)
        if "error" in line:
            raise SeqexpError(line["error"])
        return plain(line)

    def end(self) -> dict[str, Any]:
        """Run the tokens that were waiting for their look-ahead, and give the final result."""
        if not self._ended:
            self._run(self._streamer(None))
        self._ended = True
        result = self.result()
        if result is None:
            raise SeqexpError("The stream was empty.")
        return result

    def _batch(
        self, example: Example, present: Callable[[Corpus], Corpus] | None = None
    ) -> tuple[Corpus, Batch]:
        corpus = Corpus.from_examples([replace(example, texts={**example.texts, "id": "stream"})])
        corpus = (present or self._task.objective.presented)(corpus)
        device = next(self._task.parameters()).device
        return corpus, collate(corpus, Rows.whole(np.zeros(1, int), corpus.lengths), device)
