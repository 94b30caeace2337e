"""A class for each token."""

from seqexp.data.codec import Codec
from seqexp.data.targets import TokenClass
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.composed import EncoderChoice, TokenPreset, make_backbone, make_encoder
from seqexp.tasks.heads.class_scoring import Name, Weights, named_positive
from seqexp.tasks.heads.classes import TagHead


class Tagging(TokenPreset):
    """The settings are described in `conf/task/tagging.yaml`."""

    head_type = TagHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        class_weights: Weights = None,
        positive: Name | None = None,
        encoder: EncoderChoice = None,
        positive_names: list[str] | None = None,
    ) -> None:
        target = codec.target_of(TokenClass)
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size)
        body = make_backbone(backbone, first)
        positive = named_positive(target, positive, positive_names)
        head = TagHead(target, body.output_size, class_weights, positive)
        super().__init__(codec, first, body, head)
