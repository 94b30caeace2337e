"""One sequence, run piece by piece with carried state."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from seqexp.data.corpus import Corpus, Example
from seqexp.data.record import Record
from seqexp.errors import SeqexpError
from seqexp.library.online import Online, Piece, online
from seqexp.library.trained import Trained
from seqexp.models.backbone import State
from seqexp.training.prediction import whole_batch

_TRIAL = 64


class Stream:
    """Online inference on one sequence, which `Model.stream` starts.

    Each token passes through the model once, and the final result equals that of `predict`.
    """

    def __init__(self, trained: Trained) -> None:
        self._trained = trained
        self._task = trained.task.eval()
        self._streamer = trained.codec.streamer()
        self._presenter = self._task.objective.presenter()
        self._online: Online
        self._last: Piece | None = None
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
        example = replace(example, texts={**example.texts, "id": "stream"})
        with self._trained.configured() as machine:
            if self._last is None:
                self._refuse_subsampling(example)
                self._online = online(self._task.objective, machine)
            if self._task.training:
                self._task.eval()
            corpus = self._presenter(Corpus.from_examples([example]))
            batch = whole_batch(corpus, machine.device)
            with machine.autocast():
                y, _, self._state = self._task(batch, self._state)
            self._last = Piece(example, corpus, batch, y)
            self._online.add(self._last)

    def _refuse_subsampling(self, example: Example) -> None:
        """A short piece would not show it, so its first token is repeated."""
        tokens: Any = {name: np.repeat(v[:1], _TRIAL, axis=0) for name, v in example.tokens.items()}
        trial = Corpus.from_examples([replace(example, tokens=tokens)])
        trial = self._task.objective.presented(trial)
        if self._trained.experiment.probe(self._task).subsamples(trial):
            raise SeqexpError(
                "This backbone subsamples, so the lengths of the pieces would change its outputs. "
                "Use predict on whole sequences."
            )

    def result(self) -> dict[str, Any] | None:
        """What `predict` says of the tokens so far. `None` before the first."""
        if self._last is None:
            return None
        if self._online.runs_layers:
            with torch.no_grad(), self._trained.configured():
                line = self._online.result(self._last)
        else:
            line = self._online.result(self._last)
        if "error" in line:
            raise SeqexpError(line["error"])
        return line

    def end(self) -> dict[str, Any]:
        """Run the tokens that were waiting for their look-ahead, and give the final result."""
        if not self._ended:
            self._run(self._streamer(None))
        self._ended = True
        result = self.result()
        if result is None:
            raise SeqexpError("The stream was empty.")
        return result
