"""Handwriting synthesis: the next pen point, given the text."""

from seqexp.data.codec import Codec
from seqexp.data.kinds import NextPoint, PenPoints
from seqexp.models.backbone import BackboneFactory, State
from seqexp.settings import Count, Positive
from seqexp.tasks.composed import TokenPreset, make_backbone
from seqexp.tasks.encoders.pen import PenAndTextEncoder
from seqexp.tasks.heads.pen import PenHead


class Synthesis(TokenPreset):
    """The settings are described in `conf/task/synthesis.yaml`."""

    head_type = PenHead
    encoder_type = PenAndTextEncoder
    order = ("backbone", "head", "encoder")

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        components: Count = 20,
        scale_floor: Positive = 0.05,
        window_components: Count = 3,
        embedding_size: Count = 64,
    ) -> None:
        source, target = codec.declare_input(), codec.target_of(NextPoint)
        assert isinstance(source, PenPoints)
        first = PenAndTextEncoder(source, backbone, window_components, embedding_size)
        body = make_backbone(backbone, first)
        head = PenHead(target, body.output_size, components, scale_floor, writes_text=True)
        super().__init__(codec, first, body, head)

    def join_state(self, encoder: State, backbone: State) -> State:
        """As one flat tuple, which is how checkpoints hold it."""
        return (*encoder, backbone)

    def split_state(self, state: State) -> tuple[State, State]:
        return (None, None) if state is None else (state[:-1], state[-1])
