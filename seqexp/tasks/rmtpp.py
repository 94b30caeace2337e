"""The next event, by a recurrent marked temporal point process."""

from seqexp.data.codec import Codec
from seqexp.data.kinds import NextEvent
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.composed import EncoderChoice, TokenPreset, make_backbone, make_encoder
from seqexp.tasks.heads.events import RMTPPHead


class RMTPP(TokenPreset):
    """The settings are described in `conf/task/rmtpp.yaml`."""

    head_type = RMTPPHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        mark_size: Count = 32,
        encoder: EncoderChoice = None,
    ) -> None:
        first = make_encoder(codec, backbone, encoder, mark_size=mark_size)
        body = make_backbone(backbone, first)
        head = RMTPPHead(codec.target_of(NextEvent), body.output_size)
        super().__init__(codec, first, body, head)
