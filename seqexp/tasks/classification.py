"""A class for each sequence."""

from seqexp.data.codec import Codec
from seqexp.data.targets import Class
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count, Share
from seqexp.tasks.composed import EncoderChoice, PooledPreset, make_backbone, make_encoder
from seqexp.tasks.heads.class_scoring import Name, Weights, named_positive
from seqexp.tasks.heads.classes import ClassHead


class Classification(PooledPreset):
    """The settings are described in `conf/task/classification.yaml`."""

    head_type = ClassHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        class_weights: Weights = None,
        positive: Name | None = None,
        encoder: EncoderChoice = None,
        shortcut: bool = False,
        input_dropout: Share = 0.0,
        positive_names: list[str] | None = None,
    ) -> None:
        target = codec.target_of(Class)
        first = make_encoder(
            codec, backbone, encoder, embedding_size=embedding_size, input_dropout=input_dropout
        )
        body = make_backbone(backbone, first)
        positive = named_positive(target, positive, positive_names)
        head = ClassHead(target, body.output_size, class_weights, positive)
        super().__init__(codec, first, body, head, shortcut)
