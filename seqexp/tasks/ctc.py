"""A string of labels for each sequence, by connectionist temporal classification."""

from typing import Literal

from seqexp.data.codec import Codec
from seqexp.data.targets import Transcript
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count, Natural
from seqexp.tasks.composed import EncoderChoice, SequencePreset, make_backbone, make_encoder
from seqexp.tasks.encoders.augmentation import Masking, Warping
from seqexp.tasks.heads.ctc import CTCHead


class CTC(SequencePreset):
    """The settings are described in `conf/task/ctc.yaml`."""

    head_type = CTCHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        masking: Masking,
        infeasible: Literal["refuse", "skip"] = "refuse",
        embedding_size: Count | None = None,
        encoder: EncoderChoice = None,
        warping: Warping = Warping(),
        channels: Natural = 0,
        beam: Count | None = None,
    ) -> None:
        keys = {"masking": masking, "warping": warping, "channels": channels}
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size, **keys)
        body = make_backbone(backbone, first)
        head = CTCHead(codec.target_of(Transcript), body.output_size, infeasible, beam)
        super().__init__(codec, first, body, head)
