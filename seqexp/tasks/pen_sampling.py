"""Writing new lines, a point at a time."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from seqexp.data.codecs.handwriting import DONE, DOWN
from seqexp.tasks.pen_mixture import choose

if TYPE_CHECKING:
    from seqexp.tasks.pen import Pen


@dataclass(frozen=True)
class Request:
    text: str
    bias: float
    seed: int


@dataclass(frozen=True)
class Written:
    """`log_probability` is the model's own, without the bias or the temperature."""

    strokes: list[np.ndarray]
    log_probability: float
    finished: bool
    """Whether the model ended the line itself, before the limit on its length."""


def write(
    task: "Pen", requests: list[Request], limit: int | None = None, temperature: float = 1.0
) -> list[Written]:
    """All the lines at once, each from its own noise, and of `limit` tokens at most."""
    codec, device, rows = task.codec, task.head.weight.device, len(requests)
    limit = limit or max(codec.longest, *(round(2 * len(r.text) / codec.pace) for r in requests))
    texts = [torch.from_numpy(codec.spell(r.text, Counter())).long() for r in requests]
    text = pad_sequence(texts, batch_first=True).to(device)
    text_lengths = torch.tensor([len(ids) for ids in texts], device=device)
    # An infinite bias would make NaNs, and one of 1,000 already leaves nothing to chance.
    bias = torch.tensor([min(float(r.bias), 1000.0) for r in requests], device=device)
    generators = [torch.Generator().manual_seed(request.seed) for request in requests]

    points = [torch.tensor([[*codec.rest, 0.0]] * rows, device=device)]
    lengths, totals = torch.zeros(rows, dtype=torch.long, device=device), torch.zeros_like(bias)
    writing = torch.ones(rows, dtype=torch.bool, device=device)
    state, seen = None, 0
    while len(points) <= limit and writing.any():
        x = torch.stack(points[seen:], dim=1)
        y, _, state = task.follow(
            x, torch.full_like(lengths, x.shape[1]), text, text_lengths, state
        )
        state, seen = (state, len(points)) if task.backbone.carries_state else (None, 0)
        mixture, log_pen = task.next_point(y[:, -1])
        uniform = torch.stack([torch.rand(2, generator=g) for g in generators]).to(device)
        normal = torch.stack([torch.randn(2, generator=g) for g in generators]).to(device)
        move = mixture.draw(uniform[:, 0], normal, bias, temperature)
        pen = choose(log_pen / temperature, uniform[:, 1])[:, None]
        points.append(torch.cat([move, pen != DOWN], dim=1))
        totals += (mixture.log_density(move) + log_pen.gather(1, pen)[:, 0]).where(writing, 0)
        lengths += writing
        writing &= pen[:, 0] != DONE

    lines = torch.stack(points, dim=1).cpu().numpy()
    return [
        Written(
            codec.strokes(lines[row, : int(lengths[row]) + 1]), float(totals[row]), not writing[row]
        )
        for row in range(rows)
    ]
