"""A string of labels for each sequence, by an attention decoder."""

from seqexp.data.codec import Codec
from seqexp.data.targets import Transcript
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count, Natural, Positive, Share
from seqexp.tasks.composed import EncoderChoice, SequencePreset, make_backbone, make_encoder
from seqexp.tasks.encoders.augmentation import Masking, Warping
from seqexp.tasks.heads.decoder import DecoderHead
from seqexp.tasks.heads.joint import JointHead


class Seq2Seq(SequencePreset):
    """The settings are described in `conf/task/seq2seq.yaml`."""

    head_type = DecoderHead
    label_parts = JointHead.label_parts
    optional_parts = ("ctc",)

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        masking: Masking,
        decoder_size: Count = 64,
        attention_size: Count = 64,
        beam: Count = 4,
        labels_per_token: Positive = 1.0,
        embedding_size: Count | None = None,
        encoder: EncoderChoice = None,
        warping: Warping = Warping(),
        channels: Natural = 0,
        ctc_weight: Share = 0.0,
    ) -> None:
        keys = {"masking": masking, "warping": warping, "channels": channels}
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size, **keys)
        body = make_backbone(backbone, first)
        target = codec.target_of(Transcript)
        sizes = body.output_size, decoder_size, attention_size, beam, labels_per_token
        head = (
            JointHead(target, *sizes, ctc_weight=ctc_weight)
            if ctc_weight
            else DecoderHead(target, *sizes)
        )
        super().__init__(codec, first, body, head)
        # At a weight of 0 the loss compares with that of a run whose config lacks the key.
        if ctc_weight:
            self.loss_keys = (*self.loss_keys, "task.ctc_weight")
