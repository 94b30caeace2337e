"""An attention decoder that is trained jointly with CTC (Watanabe et al., 2017)."""

from collections import Counter
from typing import Any

from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.targets import Transcript
from seqexp.tasks.heads.ctc_loss import after_delay, ctc_loss, feasible
from seqexp.tasks.heads.decoder import DecoderHead


class JointHead(DecoderHead):
    """The loss is `ctc_weight` of CTC's and the rest of the decoder's. The decoder alone searches.

    A sequence that is too short for CTC is counted, and has only the decoder's part of the loss.
    """

    label_parts = (*DecoderHead.label_parts, "ctc")

    def __init__(self, target: Transcript, size: int, *decoder: Any, ctc_weight: float) -> None:
        super().__init__(target, size, *decoder)
        self.ctc_weight = ctc_weight
        self.ctc = nn.Linear(size, len(target.symbols))

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        outputs, spans = after_delay(y, lengths, batch, self.target.delay)
        ctc, _ = ctc_loss(self.ctc(outputs).log_softmax(dim=-1), spans, batch)
        return self.ctc_weight * ctc + (1 - self.ctc_weight) * super().loss(y, lengths, batch)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        short = int((~feasible(corpus, self.target.delay, self.output_lengths)).sum())
        note = f"{self.target.item}s too short for CTC, with the attention loss alone"
        return +Counter({note: short})
