"""Speech recognition by an encoder and an attention decoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of
from seqexp.data.corpus import Corpus
from seqexp.data.readers.speech.codec import SpeechCodec
from seqexp.models.backbone import BackboneFactory, State
from seqexp.settings import Count, Positive
from seqexp.tasks.beam import BOUNDARY, beam_search
from seqexp.tasks.decoder import Decoder
from seqexp.tasks.masking import Masking
from seqexp.tasks.transcription import Transcription


class Seq2Seq(Transcription):
    """The per-token part is the encoder. The end token is a target like any label."""

    label_parts = ("decoder.embedding", "decoder.head")

    def __init__(
        self,
        codec: SpeechCodec,
        backbone: BackboneFactory,
        masking: Masking,
        decoder_size: Count = 64,
        attention_size: Count = 64,
        beam: Count = 4,
        labels_per_token: Positive = 1.0,
    ) -> None:
        super().__init__(codec, backbone, masking)
        self.beam, self.labels_per_token = beam, labels_per_token
        self.decoder = Decoder(
            len(codec.symbols), self.backbone.output_size, decoder_size, attention_size
        )

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        return self.encode(batch, state)

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        counts = batch["labels_lengths"]
        real = mask_of(counts, batch["labels"].shape[1])
        labels = nn.functional.pad(batch["labels"].where(real, BOUNDARY), (1, 1), value=BOUNDARY)
        memory, state = self.decoder.start(y, lengths)
        steps = []
        for previous in labels[:, :-1].unbind(dim=1):
            log_p, state = self.decoder(previous, memory, state)
            steps.append(log_p)
        chosen = torch.stack(steps, dim=1).gather(-1, labels[:, 1:, None]).squeeze(-1)
        return -(chosen * mask_of(counts + 1, chosen.shape[1])).sum(dim=1)

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        limits = (batch.lengths * self.labels_per_token).ceil()
        best, log_p = beam_search(self.decoder, *self.decoder.start(y, lengths), limits, self.beam)
        return {
            "prediction": [self.codec.decode(ids) for ids in best],
            "log_probability": log_p,
            "loss": self.loss(y, lengths, batch),
        }

    def targets(self, corpus: Corpus) -> np.ndarray:
        return corpus.sequences["labels"].lengths + 1
