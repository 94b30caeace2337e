"""The next values of a table's or an array's numeric columns."""

from typing import Annotated

from annotated_types import Gt, Lt

from seqexp.data.codec import Codec
from seqexp.data.kinds import NextNumbers
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.composed import EncoderChoice, TokenPreset, make_backbone, make_encoder
from seqexp.tasks.heads.horizon import HorizonHead
from seqexp.tasks.heads.numbers import ForecastHead


class Forecasting(TokenPreset):
    """The settings are described in `conf/task/forecasting.yaml`."""

    head_type = ForecastHead
    metrics = HorizonHead.metrics
    target_keys = ("horizon", "quantiles", "season")

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        encoder: EncoderChoice = None,
        horizon: Count | None = None,
        quantiles: list[Annotated[float, Gt(0), Lt(1)]] | None = None,
        season: Count | None = None,
    ) -> None:
        target = codec.target_of(NextNumbers)
        first = make_encoder(codec, backbone, encoder, embedding_size=embedding_size)
        body = make_backbone(backbone, first, ForecastHead.feedback_size(target))
        head: ForecastHead
        if horizon or quantiles or season:
            head = HorizonHead(target, body.output_size, horizon or 1, quantiles, season)
        else:
            head = ForecastHead(target, body.output_size)
        super().__init__(codec, first, body, head)
        self.loss_keys = head.loss_keys
