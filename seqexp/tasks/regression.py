"""A number for each sequence."""

from seqexp.data.codec import Codec
from seqexp.data.targets import Number
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.composed import EncoderChoice, PooledPreset, make_backbone, make_encoder
from seqexp.tasks.heads.numbers import NumberHead


class Regression(PooledPreset):
    """The settings are described in `conf/task/regression.yaml`."""

    head_type = NumberHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        encoder: EncoderChoice = None,
        shortcut: bool = False,
    ) -> None:
        target = codec.target_of(Number)
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size)
        body = make_backbone(backbone, first)
        head = NumberHead(target, body.output_size)
        super().__init__(codec, first, body, head, shortcut)
