"""A set of labels: that of each sequence, of each token, or of the next token."""

from seqexp.data.codec import Codec
from seqexp.data.targets import LabelSet, NextLabelSet, TokenLabelSet
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.composed import (
    EncoderChoice,
    PooledPreset,
    TokenPreset,
    make_backbone,
    make_encoder,
)
from seqexp.tasks.heads.label_sets import MultilabelHead, NextMultilabelHead, TokenMultilabelHead


class Multilabel(PooledPreset):
    head_type = MultilabelHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        encoder: EncoderChoice = None,
        shortcut: bool = False,
    ) -> None:
        target = codec.target_of(LabelSet)
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size)
        body = make_backbone(backbone, first)
        super().__init__(codec, first, body, MultilabelHead(target, body.output_size), shortcut)


class TokenMultilabel(TokenPreset):
    head_type = TokenMultilabelHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        encoder: EncoderChoice = None,
    ) -> None:
        target = codec.target_of(TokenLabelSet)
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size)
        body = make_backbone(backbone, first)
        super().__init__(codec, first, body, TokenMultilabelHead(target, body.output_size))


class NextMultilabel(TokenPreset):
    head_type = NextMultilabelHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        encoder: EncoderChoice = None,
    ) -> None:
        target = codec.target_of(NextLabelSet)
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size)
        body = make_backbone(backbone, first, NextMultilabelHead.feedback_size(target))
        super().__init__(codec, first, body, NextMultilabelHead(target, body.output_size))
