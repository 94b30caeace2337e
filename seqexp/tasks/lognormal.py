"""The next event, with its gap from a mixture of log-normals."""

from seqexp.data.codec import Codec
from seqexp.data.kinds import NextEvent
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count, Positive
from seqexp.tasks.composed import EncoderChoice, TokenPreset, make_backbone, make_encoder
from seqexp.tasks.heads.events import LogNormalHead


class LogNormal(TokenPreset):
    """The settings are described in `conf/task/lognormal.yaml`."""

    head_type = LogNormalHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        components: Count = 8,
        min_scale: Positive = 0.01,
        mark_size: Count = 32,
        encoder: EncoderChoice = None,
    ) -> None:
        first = make_encoder(codec, backbone, encoder, mark_size=mark_size)
        body = make_backbone(backbone, first)
        head = LogNormalHead(codec.target_of(NextEvent), body.output_size, components, min_scale)
        super().__init__(codec, first, body, head)
