"""Language modelling."""

from seqexp.data.codec import Codec
from seqexp.data.kinds import NextSymbol
from seqexp.errors import SeqexpError
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count, Share
from seqexp.tasks.composed import EncoderChoice, TokenPreset, make_backbone, make_encoder
from seqexp.tasks.encoders.symbols import SymbolEncoder
from seqexp.tasks.heads.next_symbol import NextSymbolHead


class LanguageModel(TokenPreset):
    """The settings are described in `conf/task/lm.yaml`."""

    head_type = NextSymbolHead

    def __init__(
        self,
        codec: Codec,
        backbone: BackboneFactory,
        embedding_size: Count = 128,
        tied: bool = True,
        embedding_dropout: Share = 0.0,
        encoder: EncoderChoice = None,
    ) -> None:
        first = make_encoder(
            codec,
            backbone,
            encoder,
            embedding_size=embedding_size,
            embedding_dropout=embedding_dropout,
        )
        body = make_backbone(backbone, first)
        if tied and not isinstance(first, SymbolEncoder):
            raise SeqexpError("This encoder has no embedding to share. Set task.tied=false.")
        shared = first.embedding if tied and isinstance(first, SymbolEncoder) else None
        head = NextSymbolHead(codec.target_of(NextSymbol), body.output_size, shared)
        super().__init__(codec, first, body, head)
