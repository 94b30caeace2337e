"""How to build a task once its data is known, and what can be said of it before."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from seqexp.data.codec import Codec
from seqexp.data.kinds import Input, NextNumbers
from seqexp.data.reader import Forecastable, Reader
from seqexp.errors import SeqexpError
from seqexp.models.backbone import BackboneFactory, PoolingBackbone
from seqexp.tasks.composed import ComposedTask
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.encoders.events import EventEncoder
from seqexp.tasks.encoders.frames import FrameEncoder
from seqexp.tasks.encoders.pen import PenAndTextEncoder, PenEncoder
from seqexp.tasks.encoders.rows import RowEncoder
from seqexp.tasks.encoders.sentences import SentenceEncoder
from seqexp.tasks.encoders.symbols import SymbolEncoder
from seqexp.tasks.heads.head import Head, Upstream
from seqexp.tasks.heads.pen import SynthesisHead
from seqexp.tasks.task import CustomTask, Task
from seqexp.utils.declarations import nearest_nonempty

DEFAULT_ENCODERS: tuple[type[Encoder], ...] = (
    SymbolEncoder,
    FrameEncoder,
    RowEncoder,
    SentenceEncoder,
    EventEncoder,
    PenEncoder,
    PenAndTextEncoder,
)
"""An input's default is the first that reads it. The last is for synthesis alone."""


@dataclass(frozen=True)
class CustomRecipe:
    """For a user's `TokenTask` or `SequenceTask`, with its config keys."""

    objective: type[CustomTask]
    settings: Mapping[str, Any]
    encoder: None = None

    def __call__(self, codec: Codec, backbone: BackboneFactory) -> Task:
        make: Callable[..., Task] = self.objective
        return make(codec, backbone, **self.settings)

    def configure(self, reader: Reader) -> None:
        """The task reads whatever fields its codec makes."""

    def lacking(self, reader: Reader) -> str | None:
        """What the task needs and the data does not have, if anything."""
        if issubclass(reader.codec_type, self.objective.codec_type):
            return None
        return f"the kind of data that {self.objective.codec_type.__name__} gives"


@dataclass(frozen=True)
class ComposedRecipe:
    """For a config that names a head.

    Attributes:
        objective: The head's class.
        settings: The head's config keys.
        encoder: The encoder's class, or None for the input's default.
        encoder_settings: The keys under `encoder`.
        encoder_defaults: The dataset's and the task's keys for any encoder that takes them.
    """

    objective: type[Head]
    settings: Mapping[str, Any] = field(default_factory=dict)
    encoder: type[Encoder] | None = None
    encoder_settings: Mapping[str, Any] = field(default_factory=dict)
    encoder_defaults: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, codec: Codec, backbone: BackboneFactory) -> Task:
        source = codec.declare_input()
        target = codec.target_of(self.objective.predicts)
        encoder = self._build_encoder(source, backbone)

        feedback_keys = _accepted(self.objective.feedback_size, self.settings)
        input_size = encoder.output_size + self.objective.feedback_size(target, **feedback_keys)
        if not input_size:
            raise SeqexpError("The data has no inputs. Add a column of numbers or categories.")
        body = backbone(input_size)

        pools = body if isinstance(body, PoolingBackbone) else None
        lent = encoder.shared_embedding, encoder.make_shortcut
        upstream = Upstream(source, backbone, *lent, encoder.output_size, encoder.tokenwise, pools)
        settings = {**self.settings, **_accepted(self.objective, {"upstream": upstream})}
        make_head: Callable[..., Head] = self.objective.for_input(source)
        head = make_head(target, body.output_size, **settings)
        return ComposedTask(codec, encoder, body, head)

    def encoder_for(self, source: type[Input] | None) -> type[Encoder] | None:
        if self.encoder is not None:
            return self.encoder
        if issubclass(self.objective, SynthesisHead):
            return PenAndTextEncoder
        return next((encoder for encoder in DEFAULT_ENCODERS if encoder.can_read(source)), None)

    def _build_encoder(self, source: Input, backbone: BackboneFactory) -> Encoder:
        kind = self.encoder_for(type(source))
        assert kind is not None
        settings = _accepted(kind, self.encoder_defaults)
        for key, value in self.encoder_settings.items():
            if value is not None or key not in settings:
                settings[key] = value
        return kind(source, backbone, **settings)

    def configure(self, reader: Reader) -> None:
        """Tell the reader which kind of target the head needs."""
        reader.set_target(self.objective.predicts)
        if isinstance(reader, Forecastable) and self.objective.predicts is NextNumbers:
            horizon, season = (self.settings.get(key) or 1 for key in ("horizon", "season"))
            origins = self.settings.get("origins")
            last = origins == "last" if origins else bool(self.settings.get("horizon"))
            reader.set_outlook(horizon, season, last)

    def lacking(self, reader: Reader) -> str | None:
        """What the task needs and the data does not have, if anything."""
        source = reader.codec_type.input_kind
        if self.objective.predicts not in map(nearest_nonempty, reader.offers()):
            return self.objective.predicts.noun
        if self.encoder_for(source) is None:
            return "a kind of input that seqexp can encode"
        if source is not None and not issubclass(source, nearest_nonempty(self.objective.reads)):
            return self.objective.reads.noun
        return None


Recipe = CustomRecipe | ComposedRecipe


def _accepted(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    """The offered keyword arguments that the function names."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in parameters}
