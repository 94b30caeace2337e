"""Fine-tune a Hugging Face encoder on a table with the columns text and label.

    pip install transformers
    python finetune.py reviews.csv [key=value ...]

It adds a codec and an encoder. The table's reader, the batching and the head are seqexp's own, so
task=regression and task=multilabel work too.
"""

import sys
from dataclasses import dataclass
from functools import cache

import numpy as np
from transformers import AutoModel, AutoTokenizer

import seqexp

tokenizer = cache(AutoTokenizer.from_pretrained)


@dataclass(frozen=True)
class Pieces(seqexp.kinds.Input):
    """What the codec tells the encoder: `ids` (T,) holds this model's word pieces."""

    pretrained: str
    noun = "word pieces"


@dataclass(frozen=True, kw_only=True)
class PieceCodec(seqexp.Codec):
    pretrained: str
    most_pieces: int
    input_kind = Pieces

    def declare_input(self):
        return Pieces(self.pretrained)

    def encode(self, record, notes):
        limit = {"truncation": True, "max_length": self.most_pieces}
        ids = tokenizer(self.pretrained)(record.data, **limit)["input_ids"]
        notes["texts that reach most_pieces, and are cut there"] += len(ids) == self.most_pieces
        return seqexp.Example(tokens={"ids": np.array(ids, np.int32)})


@dataclass(kw_only=True)
class Texts(seqexp.readers.Pairs):
    pretrained: str = "sentence-transformers/all-MiniLM-L6-v2"
    most_pieces: int = 128
    codec_type = PieceCodec

    def fit(self, train):
        return PieceCodec(pretrained=self.pretrained, most_pieces=self.most_pieces)


class Pretrained(seqexp.Encoder):
    reads = Pieces
    causal = carries_state = False

    def __init__(self, source, backbone):
        super().__init__()
        self.model = AutoModel.from_pretrained(source.pretrained)
        self.output_size = self.model.config.hidden_size

    def forward(self, batch, state):
        output = self.model(input_ids=batch["ids"], attention_mask=batch.mask)
        return output.last_hidden_state, batch.lengths, None


class Identity(seqexp.Backbone):
    def __init__(self, input_size, **_):
        super().__init__()
        self.output_size = input_size

    def forward(self, x, lengths, state=None):
        return x, lengths, None


def finetune(table, *overrides, run_dir=None):
    return seqexp.fit(
        *("dataset=pairs", "dataset._target_=finetune.Texts", f"dataset.root={table}"),
        *("encoder=null", "+encoder._target_=finetune.Pretrained"),
        *("model._target_=finetune.Identity", "task=classification"),
        # The new head learns fast, and the pretrained weights slowly.
        *("optim.lr=1e-3", "optim.groups={encoder:{lr:5e-5}}"),
        *("trainer.epochs=2", "batching.batch_size=16", *overrides),
        run_dir=run_dir,
    )


if __name__ == "__main__":
    print(finetune(*sys.argv[1:]).predict(["The board approved the merger on Friday."]))
