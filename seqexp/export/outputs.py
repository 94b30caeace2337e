"""A graph's output: what each head gives a user, and what decoding it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.data.targets import Class, Number
from seqexp.errors import SeqexpError
from seqexp.models.backbone import State
from seqexp.tasks.composed import ComposedTask
from seqexp.tasks.heads.ctc import CTCHead
from seqexp.tasks.heads.ctc_loss import BLANK
from seqexp.tasks.heads.head import Head
from seqexp.tasks.heads.labelled import LabelHead, SequenceLabelHead
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.utils.declarations import is_users

_REASONS = {
    "decoder": "searches for its output, a symbol at a time",
    "events": "gives a distribution of times, which only its own code can read",
    "forecast": "builds a forecast from the series' past, outside the network",
    "horizon": "builds a forecast from the series' past, outside the network",
    "masked": "only pretrains. Export a run that is fine-tuned from this one",
    "pen": "gives a mixture of offsets, which only its own code can sample",
}
"""By the module of a head without a graph."""


@dataclass(frozen=True)
class Output:
    """`layer` computes it from each token's vector, or else from each sequence's.

    Attributes:
        unit: The size against which a difference in it is measured.
    """

    name: str
    layer: Callable[[Tensor], Tensor]
    decoding: dict[str, Any]
    per_token: bool = True
    unit: float = 1.0

    def __call__(self, task: ComposedTask, batch: Batch, state: State) -> tuple[Tensor, State]:
        y, lengths, state = task(batch, state)
        if isinstance(task.head, SequenceLabelHead):
            y = task.head.vector(y, lengths, batch)
        return self.layer(y), state


def output_of(head: Head) -> Output:
    if is_users(type(head)):
        raise SeqexpError(f"{type(head).__name__} is a head of your own, whose output is unknown.")
    if isinstance(head, NextSymbolHead):
        target = head.target
        ids = {"start": target.encode("")[0], "end": target.end, "unknown": target.unknown}
        return Output("log_probs", lambda y: head.output(head.projection(y)).log_softmax(-1), ids)
    if isinstance(head, CTCHead):
        labels = ["", *head.target.pieces(list(range(1, len(head.target.symbols))))]
        decoding = {"labels": labels, "blank": BLANK, "delay": head.target.delay}
        return Output("log_probs", lambda y: y, decoding)
    if isinstance(head, LabelHead):
        return _labels(head)
    reason = _REASONS.get(type(head).__module__.rpartition(".")[2], "has no form in ONNX")
    raise SeqexpError(f"{type(head).__name__} {reason}.")


def _labels(head: LabelHead) -> Output:
    target: Any = head.scorer.target
    per_token = target.per_token
    if isinstance(target, Number):
        mean, deviation = torch.tensor([[target.mean], [target.deviation]], dtype=torch.float64)

        def in_units(y: Tensor) -> Tensor:
            return head.output(y).squeeze(-1).double() * deviation + mean

        return Output("prediction", in_units, {"name": target.name}, per_token, target.deviation)
    decoding = {"name": target.name, "labels": target.classes}
    if isinstance(target, Class):
        return Output("log_probs", head.output, decoding | {"ranks": target.ranks}, per_token)
    return Output("probs", lambda y: head.output(y).sigmoid(), decoding, per_token)
