"""Masked prediction (Devlin et al., 2019): some tokens are hidden, and predicted from the rest.

Whether a token is hidden depends only on the seed, the epoch and its `serial`, which is its index
in its split. So a token that is packed, or in a window, needs no other to know its own mask.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Gt
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork, PackedStep
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.kinds import Frames, Input, Masked, Sentences, TableRows
from seqexp.data.moments import moments
from seqexp.data.scaling import filled_forward
from seqexp.errors import SeqexpError
from seqexp.models.backbone import State
from seqexp.models.selection import Indices, put_back, select, selection
from seqexp.settings import Count, Natural, Share
from seqexp.tasks.heads.head import Head, TokenHead, Upstream
from seqexp.tasks.objective import Scores
from seqexp.tasks.protocols import Baseline
from seqexp.utils.declarations import declares
from seqexp.utils.randomness import derive, draws

Hidden = Callable[[np.ndarray], np.ndarray]
"""From serials of any shape to whether each of those tokens is hidden."""

_SPAN_ROWS, _SPAN_FRAMES = 3, 10
_BLOCK = 1 << 20


class MaskedHead(TokenHead):
    """Each kind of input has a subclass. `conf/task/masked.yaml` describes the keys."""

    predicts = Masked
    counted = "hidden_targets"
    metrics: tuple[str, ...] = ("perplexity", "accuracy")
    loss_keys = (
        "task.share",
        "task.span",
        "task.guard",
        "dataset.tokenizer",
        "dataset.test_context",
    )

    @classmethod
    def for_input(cls, source: Input) -> type[Head]:
        # To replace a subclass that defines methods would lose them.
        if not declares(cls, "for_input"):
            return cls
        if isinstance(source, Frames):
            return MaskedFrames
        return MaskedRows if isinstance(source, TableRows) else MaskedSymbols

    def __init__(
        self,
        target: Masked,
        size: int,
        upstream: Upstream,
        share: Annotated[Share, Gt(0)] = 0.15,
        span: Count | None = None,
        guard: Natural | None = None,
    ) -> None:
        super().__init__()
        self.source: Any = upstream.source
        self.columns = list(target.columns)
        self.guard = target.guard if guard is None else guard
        self.share = share
        self.span = span or self._usual_span()
        self._make_layers(size, upstream)

    def _usual_span(self) -> int:
        return 1

    @abstractmethod
    def _make_layers(self, size: int, upstream: Upstream) -> None:
        """Build the output layer for the backbone's output size."""

    @abstractmethod
    def _token_fields(self, corpus: Corpus) -> dict[str, Any]:
        """`available` (N,) counts each token's targets if it is hidden. `_masks` may need more."""

    @abstractmethod
    def _masks(self, batch: Batch, hidden: Hidden, counts: np.ndarray) -> dict[str, np.ndarray]:
        """What `_hide` and `score` need, where the tokens have `counts` (B, T) targets."""

    @abstractmethod
    def _hide(self, encoder: nn.Module, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """Encode a batch, whose `fields` it may replace, so that no target can be seen."""

    def _hidden(self, serials: np.ndarray, seed: int = 0, epoch: int = 0) -> np.ndarray:
        """Each span is hidden by the chance `share`. The defaults give evaluation's masks."""
        key = derive(seed, epoch, "masked")
        spans = (serials + key % self.span) // self.span
        return draws(np.array([key], np.uint64), spans) < self.share * 2.0**64

    def presented(self, corpus: Corpus) -> Corpus:
        serials, fields = np.arange(corpus.size), self._token_fields(corpus)
        blocks = np.split(serials, range(_BLOCK, corpus.size, _BLOCK))
        counts = fields["available"] * np.concatenate(list(map(self._hidden, blocks)))
        fields |= {"serial": serials, "hidden_targets": counts}
        return replace(corpus, tokens=corpus.tokens | fields)

    def forward_host_work(self) -> list[HostWork]:
        return [self._draw]

    def _draw(self, batch: Batch) -> dict[str, np.ndarray]:
        hidden: Hidden = self._hidden
        if self.training:
            hidden = partial(self._hidden, seed=batch.seed, epoch=batch.epoch)
        counts = batch.host["available"] * (hidden(batch.host["serial"]) & batch.host_mask)
        return {"counts": counts, **self._masks(batch, hidden, counts)}

    def _drawn(self, batch: Batch) -> dict[str, Tensor]:
        return (batch.tokens if isinstance(batch, PackedStep) else batch).derived(self._draw)

    def run_encoder(
        self, encoder: nn.Module, batch: Batch, state: State
    ) -> tuple[Tensor, Tensor, State]:
        # The corpus counts evaluation's targets, and a step must count those that it has drawn.
        batch.fields["hidden_targets"] = self._drawn(batch)["counts"]
        return self._hide(encoder, copy(batch), state)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        raise SeqexpError(
            "task=masked predicts only what it hides itself, and has no prediction for new input. "
            "Fine-tune it with init_from=RUN, score other files with the evaluate command, or take "
            "vectors from seqexp.load(RUN).embed."
        )


class MaskedSymbols(MaskedHead):
    """A learned vector replaces all that the encoder makes of a hidden token, such as its spelling.

    A sentence's targets are all its words. No unknown word is one, nor id 0, which ends a line.
    """

    tokenwise = True

    def _make_layers(self, size: int, upstream: Upstream) -> None:
        if not upstream.tokenwise:
            raise SeqexpError(
                "task=masked needs an encoder that reads each token alone, since its neighbours "
                "could give a hidden one away. That rules out model=pretrained. If your own "
                "encoder does read them alone, set tokenwise = True in its class."
            )
        embedding = upstream.embedding
        width = size if embedding is None else embedding.embedding_dim
        self.mask_vector = nn.Parameter(0.1 * torch.randn(upstream.encoded_size))
        self.projection = nn.Identity() if width == size else nn.Linear(size, width)
        self.output = nn.Linear(width, len(self.source.symbols))
        nn.init.zeros_(self.output.bias)
        if embedding is not None:
            self.output.weight = embedding.weight

    def _is_target(self, ids: np.ndarray) -> np.ndarray:
        return (ids > 0) & (ids != self.source.unknown)

    def _symbols(self, corpus: Corpus) -> Ragged:
        """The ids of each token."""
        if isinstance(self.source, Sentences):
            return corpus.tokens["words"]
        return Ragged(corpus.tokens["inputs"], np.arange(corpus.size + 1))

    def _unigram(self, train: Corpus) -> np.ndarray:
        """The log-probability of each id as a target, smoothed by adding one to its count."""
        counts = np.bincount(self._symbols(train).values, minlength=len(self.source.symbols))
        counts = 1 + counts * self._is_target(np.arange(len(counts)))
        return np.log(counts / counts.sum())

    def fit_scoring(self, train: Corpus) -> None:
        """An untrained head starts as the unigram. A backbone would saturate to learn that."""
        if not self.output.bias.any():
            self.output.bias.data.copy_(torch.from_numpy(self._unigram(train)))

    def _token_fields(self, corpus: Corpus) -> dict[str, Any]:
        ids = self._symbols(corpus)
        return {"available": replace(ids, values=self._is_target(ids.values)).sums().astype("i4")}

    def _masks(self, batch: Batch, hidden: Hidden, counts: np.ndarray) -> dict[str, np.ndarray]:
        """The M hidden ones among the real tokens, and their (M, W) ids."""
        if isinstance(self.source, Sentences):
            ids = batch.host["words"]
            ids = ids * (np.arange(ids.shape[1]) < batch.host["words_lengths"][:, None])
        else:
            ids = batch.host["inputs"][batch.host_mask][:, None]
        tokens = np.flatnonzero(counts[batch.host_mask])
        chosen, ids = selection("hidden", tokens, len(ids)), ids[tokens].astype(np.int64)
        return {**chosen, "ids": ids, "is_target": self._is_target(ids)}

    def _hide(self, encoder: nn.Module, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        x, lengths, state = encoder(batch, state)
        is_hidden = batch["hidden_targets"][..., None] > 0
        return torch.where(is_hidden, self.mask_vector, x), lengths, state

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        drawn = self._drawn(batch)
        return _by_token(-_at(self._log_probs(y, drawn), drawn["ids"]), drawn)

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        drawn = self._drawn(batch)
        log_probs, ids = self._log_probs(y, drawn), drawn["ids"]
        correct = log_probs.argmax(dim=1, keepdim=True) == ids
        return {
            "loss": _by_token(-_at(log_probs, ids), drawn),
            "correct": _by_token(correct, drawn),
        }

    def _log_probs(self, y: Tensor, drawn: Indices) -> Tensor:
        """(M, V) for the hidden tokens alone."""
        logits = self.output(self.projection(select(y, drawn, "hidden")))
        return logits.log_softmax(-1, dtype=self.output.weight.dtype)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return {**super().outputs(corpus, scores), "labelled": self.targets(corpus)}

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        log_probs, ids = self._unigram(train), self._symbols(corpus)
        every = np.arange(len(log_probs))
        by_id = {
            "loss": -log_probs * self._is_target(every),
            "correct": every == log_probs.argmax(),
        }
        hidden = corpus.tokens["hidden_targets"] > 0
        scores = {k: replace(ids, values=v[ids.values]).sums() * hidden for k, v in by_id.items()}
        return "unigram", self.outputs(corpus, scores)


class MaskedNumbers(MaskedHead):
    """The loss is the squared error of each hidden value, on the scale that the model reads."""

    output: nn.Linear

    metrics = ()

    @abstractmethod
    def _series(self, corpus: Corpus) -> np.ndarray:
        """(N, S, K) the S frames or the one row that each token predicts, or NaN if unknown."""

    @abstractmethod
    def _truth(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """As `_series` for the real tokens, as values and the mask of those that are known."""

    def _unseen(self, corpus: Corpus) -> np.ndarray:
        """(N, S) what evaluation keeps from the model."""
        return corpus.tokens["hidden_targets"][:, None] > 0

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        true, known = self._truth(batch)
        errors = (self.output(y).float().view(true.shape) - true).square() * known
        return errors.sum(dim=(1, 2)) * (batch.real("hidden_targets") > 0)

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        return "training mean", self.outputs(corpus, self._guess(corpus, self._mean(train), None))

    def baselines(self, data: Data) -> Iterator[Baseline]:
        guess = partial(self._guess, data.splits["test"], self._mean(data.splits["train"]))
        yield Baseline("sequence's mean", guess(lambda at, times, values: values.mean()))
        yield Baseline("linear interpolation", guess(np.interp))

    def _mean(self, train: Corpus) -> list[float]:
        return moments(np.concatenate(self._series(each)) for each in _sequences(train))[0]

    def _guess(self, corpus: Corpus, mean: list[float], fill: Callable[..., Any] | None) -> Scores:
        """Score `fill`, which is called as `np.interp` is, with the values that the model sees."""
        losses = []
        for sequence in _sequences(corpus):
            series = self._series(sequence)
            true = series.reshape(-1, len(mean))
            seen = ~np.isnan(true) & ~self._unseen(sequence).reshape(-1, 1)
            guess, times = np.tile(mean, (len(true), 1)), np.arange(len(true))
            if fill is not None:
                for k in np.flatnonzero(seen.any(axis=0)):
                    guess[:, k] = fill(times, times[seen[:, k]], true[seen[:, k], k])
            losses.append(np.nansum((guess - true).reshape(len(series), -1) ** 2, axis=1))
        return {"loss": np.concatenate(losses) * (corpus.tokens["hidden_targets"] > 0)}


class MaskedFrames(MaskedNumbers):
    """A token predicts its first `stride` frames. They and their guard are zeros in every token."""

    tokenwise = True

    def _usual_span(self) -> int:
        return -(-_SPAN_FRAMES // self.source.stride)

    def _make_layers(self, size: int, upstream: Upstream) -> None:
        self.output = nn.Linear(size, self.source.size // self.source.stacked * self.source.stride)

    def _series(self, corpus: Corpus) -> np.ndarray:
        """The frames past an utterance's end are zeros."""
        frames = corpus.tokens["frames"][:].reshape(corpus.size, self.source.stacked, -1)
        frames = frames[:, : self.source.stride]
        return np.where(frames.any(axis=-1, keepdims=True), frames, np.nan)

    def _truth(self, batch: Batch) -> tuple[Tensor, Tensor]:
        frames = batch.real("frames").unflatten(1, (self.source.stacked, -1))
        frames = frames[:, : self.source.stride]
        return frames, (frames != 0).any(dim=-1, keepdim=True)

    def _token_fields(self, corpus: Corpus) -> dict[str, Any]:
        known = (~np.isnan(self._series(each)) for each in _sequences(corpus))
        return {"available": np.concatenate([each.sum(axis=(1, 2)) for each in known])}

    def _blank(self, serials: np.ndarray, hidden: Hidden) -> np.ndarray:
        """For each of these tokens' stacked frames, whether a hidden one is within the guard."""
        offsets = np.arange(-self.guard, self.source.stacked + self.guard) // self.source.stride
        near = hidden(serials[..., None] + offsets)
        return sliding_window_view(near, 2 * self.guard + 1, axis=-1).max(axis=-1)

    def _unseen(self, corpus: Corpus) -> np.ndarray:
        return self._blank(corpus.tokens["serial"], self._hidden)[:, : self.source.stride]

    def _masks(self, batch: Batch, hidden: Hidden, counts: np.ndarray) -> dict[str, np.ndarray]:
        return {"blank": self._blank(batch.host["serial"], hidden)[..., None]}

    def _hide(self, encoder: nn.Module, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        frames = batch["frames"].unflatten(-1, (self.source.stacked, -1))
        frames = frames.masked_fill(self._drawn(batch)["blank"], 0).flatten(-2)
        batch.fields = batch.fields | {"frames": frames}
        return encoder(batch, state)


class MaskedRows(MaskedNumbers):
    """A hidden value is marked as missing, and is 0 there and wherever it was filled forward."""

    indices: Tensor

    tokenwise = True

    def _usual_span(self) -> int:
        return _SPAN_ROWS

    def _make_layers(self, size: int, upstream: Upstream) -> None:
        if not self.columns:
            raise SeqexpError("The codec must name the columns to hide, in `declare_masked`.")
        self.output = nn.Linear(size, len(self.columns))
        self.register_buffer("indices", torch.tensor(self.columns), persistent=False)

    def _series(self, corpus: Corpus) -> np.ndarray:
        values, missing = (corpus.tokens[name][:, self.columns] for name in ("values", "missing"))
        return np.where(missing, np.nan, values)[:, None]

    def _truth(self, batch: Batch) -> tuple[Tensor, Tensor]:
        values, missing = (
            batch.real(name)[:, None, self.indices] for name in ("values", "missing")
        )
        return values, ~missing

    def _token_fields(self, corpus: Corpus) -> dict[str, Any]:
        """`origins` has the serial of the row that each value comes from, or -1 if that is never
        hidden. It is ragged, since such a field stays on the host."""
        available = np.roll(corpus.tokens["next_count"], 1)
        serials = np.where(available > 0, np.arange(corpus.size), -1)[:, None]
        origins = np.where(corpus.tokens["missing"][:, self.columns], np.nan, serials)
        origins = filled_forward(origins, corpus.offsets, -1).astype(np.int32)
        offsets = np.arange(corpus.size + 1) * len(self.columns)
        return {"available": available, "origins": Ragged(origins.ravel(), offsets)}

    def _masks(self, batch: Batch, hidden: Hidden, counts: np.ndarray) -> dict[str, np.ndarray]:
        origins = batch.host["origins"].reshape(-1, len(self.columns))
        blank = np.zeros((*counts.shape, max(self.columns) + 1), bool)
        rows, positions = (index[:, None] for index in batch.host_mask.nonzero())
        blank[rows, positions, self.columns] = hidden(origins) & (origins >= 0)
        return {"blank": blank}

    def _hide(self, encoder: nn.Module, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        blank = self._drawn(batch)["blank"]
        for name, value in {"values": 0, "missing": True}.items():
            wide = nn.functional.pad(blank, (0, batch[name].shape[-1] - blank.shape[-1]))
            batch.fields = batch.fields | {name: batch[name].masked_fill(wide, value)}
        return encoder(batch, state)


def _sequences(corpus: Corpus) -> Iterator[Corpus]:
    return (corpus.between(index, index + 1) for index in range(len(corpus)))


def _at(values: Tensor, ids: Tensor) -> Tensor:
    """`values.gather(1, ids)`, but for its gradient, which deterministic CUDA would sort."""
    starts = values.shape[1] * torch.arange(len(ids), device=ids.device)
    return nn.functional.embedding(starts[:, None] + ids, values.view(-1, 1))[..., 0]


def _by_token(values: Tensor, drawn: Indices) -> Tensor:
    """From (M, W) values of the hidden tokens' ids to (N,) sums over each real token's targets."""
    return put_back((values * drawn["is_target"]).sum(dim=1), drawn, "hidden")
