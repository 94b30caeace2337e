"""A task that is an encoder, a backbone and a head.

The encoder is chosen by the kind of input that the codec declares, and the head by its kind of
target. Neither knows the other, so any encoder works with any head.
"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork
from seqexp.batching.placement import upload_together
from seqexp.data.cache import Data
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Input
from seqexp.errors import SeqexpError
from seqexp.models.backbone import (
    Backbone,
    BackboneFactory,
    State,
    is_built_in_class,
    map_state,
    require_one_a_token,
)
from seqexp.models.packing import Packing
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.encoders.events import EventEncoder
from seqexp.tasks.encoders.frames import FrameEncoder
from seqexp.tasks.encoders.pen import PenEncoder
from seqexp.tasks.encoders.rows import RowEncoder
from seqexp.tasks.encoders.sentences import SentenceEncoder
from seqexp.tasks.encoders.symbols import SymbolEncoder
from seqexp.tasks.heads.head import Head, PooledHead, SequenceHead, TokenHead
from seqexp.tasks.heads.output_lengths import OutputLengths
from seqexp.tasks.standard_baselines import standard_baselines
from seqexp.tasks.task import Baseline, Sampling, Scores, SequenceTask, Task, TokenTask

EncoderChoice = partial[Encoder] | None
"""The `encoder` of the config with its keys, or None for the input's usual one."""

_USUAL: tuple[type[Encoder], ...] = (
    *(SymbolEncoder, FrameEncoder, RowEncoder),
    *(SentenceEncoder, EventEncoder, PenEncoder),
)
_ENCODER_STATE = "seqexp.encoder"
_FROM_THE_HEAD = (
    *("predicts_next", "joins", "metrics", "monitor", "generative", "continues"),
    *("loss_name", "loss_keys", "counted"),
)


def usual_encoder(kind: type[Input] | None) -> type[Encoder] | None:
    return next((e for e in _USUAL if kind is not None and issubclass(kind, e.reads)), None)


def make_encoder(
    codec: Codec, backbone: BackboneFactory, choice: EncoderChoice, **keys: Any
) -> Encoder:
    """`keys` are the task's. The encoder gets those that it takes, unless its own say otherwise."""
    source = codec.declare_input()
    kind = usual_encoder(type(source)) if choice is None else choice.func
    assert kind is not None
    takes = inspect.signature(kind).parameters
    taken = {k: v for k, v in keys.items() if k in takes and v is not None}
    own = {} if choice is None else choice.keywords
    return kind(
        source,
        backbone,
        **taken | {k: v for k, v in own.items() if k not in taken or v is not None},
    )


def make_backbone(backbone: BackboneFactory, encoder: Encoder, feedback: int = 0) -> Backbone:
    """`feedback` is the size of what the head adds to the input."""
    if not encoder.output_size + feedback:
        raise SeqexpError("The data has no inputs. Add a column of numbers or categories.")
    return backbone(encoder.output_size + feedback)


class Parts(NamedTuple):
    encoder: Encoder
    head: Any


class Composed(Task):
    """Runs the three in turn, and leaves all else to the head.

    A user's parts lie under the names `encoder` and `head`. The layers of seqexp's own lie
    directly under the task, since those are their names in stored runs.
    """

    codec_type = Codec
    head_type: ClassVar[type[Head]]
    encoder_type: ClassVar[type[Encoder] | None] = None
    """That of a task which takes no other."""
    order: ClassVar[tuple[str, ...]] = ("encoder", "backbone", "head")
    """Of the parameters, on which a stored optimiser's state depends."""

    def __init_subclass__(cls) -> None:
        if "head_type" in vars(cls):
            for name in (*_FROM_THE_HEAD, "label_parts"):
                if name not in vars(cls) and hasattr(cls.head_type, name):
                    setattr(cls, name, getattr(cls.head_type, name))

    def __init__(self, codec: Codec, encoder: Encoder, backbone: Backbone, head: Head) -> None:
        super().__init__()
        encoder.finish()
        self.codec, self.parts = codec, Parts(encoder, head)
        self.backbone: Backbone
        parts = {"encoder": encoder, "backbone": backbone, "head": head}
        for name in self.order:
            self._add(name, parts[name])
        head.model, head.carries_state = (
            self.forward,
            encoder.carries_state and backbone.carries_state,
        )
        built_in = all(is_built_in_class(type(part)) for part in (self, *parts.values()))
        head.output_lengths = OutputLengths(self, built_in)

    def _add(self, name: str, part: nn.Module) -> None:
        if not getattr(part, "inline", False):
            self.add_module(name, part)
            return
        for own, parameter in part.named_parameters(recurse=False):
            self.register_parameter(own, parameter)
        for own, module in part.named_children():
            self.add_module(own, module)

    def _apply(self, *arguments: Any, **keywords: Any) -> Self:
        """A move to a device may replace a parameter, which an inline part also holds."""
        super()._apply(*arguments, **keywords)
        for part in filter(lambda part: part.inline, self.parts):
            for name, _ in list(part.named_parameters(recurse=False)):
                part.register_parameter(name, self.get_parameter(name))
        return self

    def train(self, mode: bool = True) -> Self:
        for part in self.parts:
            part.train(mode)
        return super().train(mode)

    def named_parts(self) -> dict[str, nn.Module]:
        """Where a layer is named `head`, the name means that layer."""
        return {"head": self.parts.head} | super().named_parts() | {"encoder": self.parts.encoder}

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        y, lengths, state = self.below_head(batch, state)
        return self.parts.head.per_token(y), lengths, state

    def below_head(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        """As `forward`, with the backbone's output as `y`."""
        encoder, head = self.parts
        carried, state = self.split_state(state)
        x, lengths, carried = encoder(batch, carried)
        if feedback := head.feedback(batch):
            x = torch.cat([x, *feedback], dim=-1)
        if (whole := batch.whole) is None:
            y, lengths, state = self.backbone(x, lengths, state)
        else:
            packing = Packing(whole.rows.lengths, whole.offsets, upload_together, batch.wants_state)
            y, state = self.backbone.forward_packed(x.squeeze(1), packing, state)
            y = require_one_a_token(self.backbone, y, len(x)).unsqueeze(1)
        return y, lengths, self.join_state(carried, state)

    def needs_padding(self) -> nn.Module | None:
        """A user's encoder, head or task was written for padded rows, and may rely on them."""
        encoder, head = self.parts
        for part in (encoder, head, self):
            if not is_built_in_class(type(part)):
                return part
        if not encoder.tokenwise:
            return encoder
        return None if self.backbone.packs() else self.backbone

    def forward_host_work(self) -> list[HostWork]:
        return self.parts.encoder.forward_host_work()

    def loss_host_work(self) -> list[HostWork]:
        return self.parts.head.loss_host_work()

    def loss_reads_inputs(self) -> bool:
        return bool(self.parts.head.loss_reads_inputs())

    def join_state(self, encoder: State, backbone: State) -> State:
        return backbone if encoder is None else {_ENCODER_STATE: encoder, "backbone": backbone}

    def split_state(self, state: State) -> tuple[State, State]:
        if type(state) is dict and _ENCODER_STATE in state:
            return state[_ENCODER_STATE], state["backbone"]
        return None, state

    def passed_state(self, state: State) -> State:
        """An encoder's state belongs to its own sequence, as the place reached in a text does."""
        encoder, backbone = self.split_state(state)
        fresh = map_state(torch.zeros_like, encoder)
        return None if backbone is None else self.join_state(fresh, backbone)

    def initialise(self) -> None:
        for part in self.parts:
            part.initialise()

    def fit_scoring(self, train: Corpus) -> None:
        self.parts.head.fit_scoring(train)

    def presented(self, corpus: Corpus) -> Corpus:
        return self.parts.head.presented(corpus)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        self.codec.inspect(corpus, split, self.head_type.predicts)
        if self.codec.label_target is not None:
            self.codec.label_target.inspect(corpus, split)
        self.parts.encoder.inspect(corpus, split)
        return self.parts.head.inspect(corpus, split)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        self.parts.head.draw(corpus, scores, folder)
        self.parts.encoder.draw(corpus, folder)

    def loss(self, *arguments: Any) -> Tensor:
        return self.parts.head.loss(*arguments)

    def score(self, *arguments: Any) -> dict[str, Any]:
        return self.parts.head.score(*arguments)

    def targets(self, corpus: Corpus) -> np.ndarray:
        return self.parts.head.targets(corpus)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return self.parts.head.outputs(corpus, scores)

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]] | None:
        return self.parts.head.baseline(train, corpus)

    def baselines(self, data: Data) -> Iterable[Baseline]:
        yield from standard_baselines(self.parts.head, self.codec.declare_input(), data)
        yield from self.parts.head.baselines(data)

    def breakdowns(self, corpus: Corpus, scores: Scores) -> dict[str, list[dict[str, float]]]:
        return self.parts.head.breakdowns(corpus, scores)

    def examples(self, outputs: dict[str, Any]) -> list[str]:
        return self.parts.head.examples(outputs)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        return self.parts.head.predict(corpus, score)

    def sample(self, prompts: list[str], sampling: Sampling) -> Iterator[dict[str, Any]]:
        return self.parts.head.sample(prompts, sampling)

    def sample_after(self, history: Corpus, sampling: Sampling) -> Iterator[dict[str, Any]]:
        return self.parts.head.sample_after(history, sampling)


class TokenPreset(Composed, TokenTask):
    """With a `TokenHead`."""


class SequencePreset(Composed, SequenceTask):
    """With a `SequenceHead`."""


class PooledPreset(SequencePreset):
    """With a `PooledHead`, which may get the encoder's shortcut."""

    optional_parts = ("shortcut",)

    def __init__(
        self, codec: Codec, encoder: Encoder, backbone: Backbone, head: PooledHead, shortcut: bool
    ) -> None:
        head.shortcut = encoder.make_shortcut(head.pooled_size) if shortcut else None
        super().__init__(codec, encoder, backbone, head)


@cache
def task_around(head: type[Head]) -> type[Composed]:
    """The task for a config that names a head. Its keys are the head's."""
    assert issubclass(head, TokenHead | SequenceHead)

    def build(
        self: Composed,
        codec: Codec,
        backbone: BackboneFactory,
        encoder: EncoderChoice = None,
        **keys: Any,
    ) -> None:
        first = make_encoder(codec, backbone, encoder)
        target = codec.target_of(head.predicts)
        body = make_backbone(backbone, first, head.feedback_size(target))
        last = head(target, body.output_size, **keys)
        Composed.__init__(self, codec, first, body, last)

    base = TokenPreset if issubclass(head, TokenHead) else SequencePreset
    members: dict[str, Any] = {"head_type": head, "__init__": build, "__module__": head.__module__}
    members["__reduce__"] = lambda self: (_empty_task, (head,), self.__getstate__())
    return type(head.__name__, (base,), members)


def _empty_task(head: type[Head]) -> Composed:
    """For unpickling, since the class has no name by which to import it."""
    return object.__new__(task_around(head))
