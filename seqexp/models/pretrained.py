"""The backbone of `model=pretrained`, whose encoder holds the whole Hugging Face model."""

from torch import Tensor

from seqexp.models.backbone import Backbone, State
from seqexp.settings import Share


class Pretrained(Backbone):
    """Hands its input on. `conf/model/pretrained.yaml` passes the settings to the encoder."""

    carries_state = False
    keeps_length = True

    def __init__(
        self, input_size: int, name: str | None = None, dropout: Share | None = None
    ) -> None:
        super().__init__()
        self.output_size = input_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        return x, lengths, None
