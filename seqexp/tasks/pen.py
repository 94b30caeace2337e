"""Handwriting prediction: the next pen point."""

from seqexp.data.codec import Codec
from seqexp.data.kinds import NextPoint
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count, Positive
from seqexp.tasks.composed import EncoderChoice, TokenPreset, make_backbone, make_encoder
from seqexp.tasks.heads.pen import PenHead


class Pen(TokenPreset):
    """The settings are described in `conf/task/pen.yaml`."""

    head_type = PenHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        components: Count = 20,
        scale_floor: Positive = 0.05,
        encoder: EncoderChoice = None,
    ) -> None:
        first, target = make_encoder(codec, backbone, encoder), codec.target_of(NextPoint)
        body = make_backbone(backbone, first)
        head = PenHead(target, body.output_size, components, scale_floor, writes_text=False)
        super().__init__(codec, first, body, head)
