"""A number for each token, such as a machine's remaining life."""

from seqexp.data.codec import Codec
from seqexp.data.targets import TokenNumber
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.composed import EncoderChoice, TokenPreset, make_backbone, make_encoder
from seqexp.tasks.heads.numbers import TokenNumberHead


class TokenRegression(TokenPreset):
    """The settings are described in `conf/task/token_regression.yaml`."""

    head_type = TokenNumberHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        encoder: EncoderChoice = None,
    ) -> None:
        target = codec.target_of(TokenNumber)
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size)
        body = make_backbone(backbone, first)
        head = TokenNumberHead(target, body.output_size)
        super().__init__(codec, first, body, head)
