"""Greedy and beam decoding of CTC's outputs as they come, in linear time and bounded memory.

Searching, aligning and summing over paths take time that is quadratic in the length. So a long
sequence is decoded in windows that overlap, and the start of each window's path is kept.
"""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from seqexp.data.targets import Transcript
from seqexp.models.kernels.ctc import ctc
from seqexp.tasks.heads.ctc_loss import BLANK
from seqexp.tasks.heads.word_times import Speller, Word

WINDOW, BEAM_WINDOW = 512, 4096
"""A sequence with at most so many outputs is decoded whole. A cut changes no greedy result, but it
may change a beam's, so that window holds any usual utterance."""
_OVERLAP = 256
"""The most by which a cut comes before the end of its window."""
_CONTEXT = 64
"""The outputs before a cut through which the next sum over paths goes too."""


class CTCDecoder:
    """Decodes one sequence. How its outputs are divided among calls of `feed` changes nothing.

    Attributes:
        settled: The words that no later output can change.
    """

    def __init__(self, target: Transcript, beam: int) -> None:
        self.settled: list[Word] = []
        self._beam = beam
        self._window = WINDOW if beam == 1 else BEAM_WINDOW
        self._speller = Speller(target)
        self._log_probability = 0.0
        self._outputs = torch.zeros(0)
        """Those of the context, and then those whose path is still open."""
        self._context: list[int] = []
        """The end of the settled path."""

    def feed(self, log_probs: Tensor) -> None:
        """Take the next (T, V) outputs."""
        self._outputs = torch.cat([self._outputs, log_probs]) if len(self._outputs) else log_probs
        while len(self._outputs) > len(self._context) + self._window:
            self._settle()

    @staticmethod
    def guesses(decoders: Sequence["CTCDecoder"]) -> tuple[list[list[Word]], np.ndarray]:
        """If the sequences ended here: the words after the settled ones, and the log-probability
        of each whole transcript."""
        words, paths = [], []
        for decoder in decoders:
            path = decoder._search()
            words.append(decoder._speller.ending(path))
            paths.append(decoder._context + path)
        latest = _log_probabilities([decoder._outputs for decoder in decoders], paths)
        return words, latest + [decoder._log_probability for decoder in decoders]

    def _settle(self) -> None:
        """Keep the start of the next window's path."""
        path = self._search()
        earliest, latest = self._window - _OVERLAP, self._window - _OVERLAP // 2
        path = path[: earliest + _middle_of_longest_run(path[earliest:latest])]
        self.settled += self._speller.extend(path)
        path = self._context + path
        outputs, self._context = self._outputs[: len(path)], path[-_CONTEXT:]
        # The context counts again in the next sum. It lacks the same paths across its start as
        # that sum does, and the same across its end as this one, so both errors cancel.
        whole, context = _log_probabilities([outputs, outputs[-_CONTEXT:]], [path, self._context])
        self._log_probability += whole - context
        self._outputs = self._outputs[len(path) - _CONTEXT :]

    def _search(self) -> list[int]:
        """In the window after the context: the likeliest path that spells the labels found."""
        window = self._outputs[len(self._context) : len(self._context) + self._window]
        if self._beam == 1:
            return window.argmax(dim=-1).tolist()
        # Greedy search does not wait for numba to load.
        from seqexp.tasks.heads.ctc_search import prefix_beam_search, viterbi

        log_probs = window.numpy(force=True)
        return viterbi(log_probs, prefix_beam_search(log_probs, self._beam))


def _middle_of_longest_run(path: list[int]) -> int:
    """That is usually a pause. A choice by probabilities would depend on their rounding."""
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    longest = np.diff(edges).argmax()
    return int(edges[longest] + edges[longest + 1]) // 2


def _log_probabilities(windows: list[Tensor], paths: list[list[int]]) -> np.ndarray:
    """Of the labels that each path spells, summed over all the paths that spell them."""
    spelled = [[symbol for symbol, _ in groupby(path) if symbol != BLANK] for path in paths]
    width = max(map(len, spelled))
    labels = [ids + [BLANK] * (width - len(ids)) for ids in spelled]
    y = pad_sequence(windows, batch_first=True).detach().double()
    integers = list(map(len, paths)), labels, list(map(len, spelled))
    tensors = (torch.from_numpy(np.array(each, np.int64)).to(y.device) for each in integers)
    return -ctc(y, *tensors).numpy(force=True)
