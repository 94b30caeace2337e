"""The head for the next pen point (Graves, 2013), and writing new lines with it."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import DONE, DOWN, PEN_STATES, NextPoint
from seqexp.errors import SeqexpError, some
from seqexp.models.backbone import full_precision
from seqexp.settings import Count, Positive
from seqexp.tasks.heads.head import TokenHead
from seqexp.tasks.heads.mixture import PARAMETERS, Mixture
from seqexp.tasks.heads.sampling import Continuation, choose
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.pen import draw_lines
from seqexp.tasks.protocols import Sampling
from seqexp.utils.pictures import middling
from seqexp.utils.randomness import derive

_BIASES = (0.0, 1.0, 3.0)


@dataclass(frozen=True)
class Request:
    text: str
    bias: float
    seed: int


@dataclass(frozen=True)
class Written:
    """A sampled line. `log_probability` is without the bias and the temperature."""

    strokes: list[np.ndarray]
    log_probability: float
    finished: bool
    """Whether the model ended the line itself, before the limit on its length."""


class PenHead(TokenHead):
    """The loss is that of the next offset, plus that of the pen's state after it."""

    predicts = NextPoint
    generative = True
    writes_text = False
    metrics = ("loss_per_sequence", "move_loss", "pen_loss")
    loss_name = "pen likelihood"
    loss_keys = ("task.scale_floor",)

    def __init__(
        self, target: NextPoint, size: int, components: Count = 20, scale_floor: Positive = 0.05
    ) -> None:
        super().__init__()
        self.target = target
        self.components, self.scale_floor = components, scale_floor
        self.output = nn.Linear(size, len(PEN_STATES) + PARAMETERS * components)

    def next_point(self, y: Tensor) -> tuple[Mixture, Tensor]:
        """The offset's density and the (N, 3) log-probabilities of the pen's states."""
        # Half precision cannot place a mean to within a small scale.
        with full_precision(y):
            pen, rest = self.output(y.float()).tensor_split([len(PEN_STATES)], dim=-1)
        return Mixture.of_outputs(rest, self.scale_floor), pen.log_softmax(dim=-1)

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        mixture, log_pen = self.next_point(y)
        move = -mixture.log_density(batch.real("next_move"))
        pen = nn.functional.nll_loss(log_pen, batch.real("next_pen"), reduction="none")
        return {"loss": move + pen, "move_loss": move, "pen_loss": pen}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return {"text": corpus.all_texts("text"), **super().outputs(corpus, scores)}

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        known = torch.tensor(train.tokens["next_move"])
        mixture = Mixture.fit(known, self.components, self.scale_floor)
        blocks = torch.tensor(corpus.tokens["next_move"]).split(1 << 16)
        move = -torch.cat([mixture.log_density(block) for block in blocks]).numpy()
        counts = np.bincount(train.tokens["next_pen"], minlength=len(PEN_STATES)) + 1
        pen = -np.log(counts / counts.sum())[corpus.tokens["next_pen"]]
        scores = {"loss": move + pen, "move_loss": move, "pen_loss": pen}
        return "context-free mixture", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        """Draw some test lines, each beside samples at rising biases."""
        rows = []
        for line in middling(corpus.lengths):
            text = corpus.text("text", line)
            points = corpus.by_sequence(corpus.tokens["points"])[line]
            last = [*corpus.by_sequence(corpus.tokens["next_move"])[line][-1], 1]
            requests = [Request(text, bias, derive(line, str(bias))) for bias in _BIASES]
            row = [(f"test line: {text}", self.target.strokes(np.vstack([points, last])))]
            for bias, written in zip(_BIASES, write(self, requests), strict=True):
                row.append((f"sample, bias {bias:g}", written.strokes))
            rows.append(row)
        draw_lines(rows, folder / "samples.png")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        losses = corpus.by_sequence(score()["loss"]).sums()
        for loss, tokens in zip(losses.tolist(), corpus.lengths.tolist(), strict=True):
            yield {"log_probability": -loss, "tokens": tokens}

    def sample(self, prompts: list[str], sampling: Sampling) -> Iterator[dict[str, Any]]:
        sampling.refuse_text_options()
        model = self.output.bias.tolist()
        for text in [self._text_of(prompt) for prompt in prompts]:
            seeds = [derive(sampling.seed, ascii(text), n) for n in range(sampling.count)]
            requests = [Request(text, sampling.bias, seed) for seed in seeds]
            samples = write(self, requests, sampling.max_length, sampling.temperature)
            for request, written in zip(requests, samples, strict=True):
                # The name covers all that shapes the picture, so another one never replaces it.
                key = derive(repr((model, request, sampling.temperature, sampling.max_length)))
                words = re.sub(r"[^A-Za-z0-9]+", "_", text)[:40].strip("_") or "sample"
                path = sampling.folder / f"{words}-{key % 16**8:08x}.png"
                draw_lines([[(text, written.strokes)]], path)
                yield {
                    "picture": str(path),
                    "log_probability": written.log_probability,
                    "finished": written.finished,
                    "strokes": [stroke.round(3).tolist() for stroke in written.strokes],
                }

    def _text_of(self, prompt: str) -> str:
        text = unicodedata.normalize("NFC", prompt.strip())
        if text and not self.writes_text:
            raise SeqexpError("task=pen cannot write a given text. Train with task=synthesis.")
        if not text and self.writes_text:
            raise SeqexpError("task=synthesis needs a text to write. Give one with --text.")
        unknown = sorted(set(text) - set(self.target.characters))
        if unknown:
            known = "".join(sorted(symbol for symbol in self.target.characters if len(symbol) == 1))
            raise SeqexpError(
                f"Cannot write {text!r}: the training text has no {some(map(repr, unknown))}. "
                f"It has {known!r}."
            )
        return text


class SynthesisHead(PenHead):
    """For an encoder that reads the line's text, so that a sample writes a given text."""

    writes_text = True


def write(
    head: PenHead, requests: list[Request], limit: int | None = None, temperature: float = 1.0
) -> list[Written]:
    """Sample a line for each request, all in one batch, of `limit` tokens at most."""
    target = head.target
    device = head.output.weight.device
    rows = len(requests)
    limit = limit or max(target.longest, *(round(2 * len(r.text) / target.pace) for r in requests))
    texts = [torch.from_numpy(target.encode_text(r.text)).long() for r in requests]
    text = pad_sequence(texts, batch_first=True).to(device)
    text_lengths = torch.tensor([len(ids) for ids in texts], device=device)
    # An infinite bias would make NaNs, and one of 1,000 already leaves nothing to chance.
    bias = torch.tensor([min(float(r.bias), 1000.0) for r in requests], device=device)
    generators = [torch.Generator().manual_seed(request.seed) for request in requests]

    points = [torch.tensor([[*target.rest, 0.0]] * rows, device=device)]
    lengths = torch.zeros(rows, dtype=torch.long, device=device)
    totals = torch.zeros_like(bias)
    writing = torch.ones(rows, dtype=torch.bool, device=device)
    run = Continuation(head.model_probe.task, text=text, text_lengths=text_lengths)
    while len(points) <= limit and writing.any():
        mixture, log_pen = head.next_point(run(points=points[-1][:, None]))
        uniform = torch.stack([torch.rand(2, generator=g) for g in generators]).to(device)
        normal = torch.stack([torch.randn(2, generator=g) for g in generators]).to(device)
        move = mixture.draw(uniform[:, 0], normal, bias, temperature)
        pen = choose(log_pen / temperature, uniform[:, 1])[:, None]
        points.append(torch.cat([move, pen != DOWN], dim=1))
        totals += (mixture.log_density(move) + log_pen.gather(1, pen)[:, 0]).where(writing, 0)
        lengths += writing
        writing &= pen[:, 0] != DONE

    lines = torch.stack(points, dim=1).cpu().numpy()
    strokes = [target.strokes(lines[row, : n + 1]) for row, n in enumerate(lengths.tolist())]
    return list(map(Written, strokes, totals.tolist(), (~writing).tolist()))
