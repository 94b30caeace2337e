"""What the tasks for tables and arrays share: their inputs, and the pooling of a sequence."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, mask_of
from seqexp.data.corpus import Corpus
from seqexp.data.labels import UNLABELLED
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.errors import SeqexpError, some
from seqexp.models.backbone import BackboneFactory, State
from seqexp.tasks.task import SequenceTask, Task

_FOR_TOKENS = (
    "For a label in each row, use task=tagging or task=token_regression, and for the next row's, "
    "task=next_tag or task=forecasting."
)


def _no_labels(codec: SeriesCodec) -> str:
    if codec.label_column is not None:
        return (
            f"No training sequence has a {codec.label_column}. Fill the column in. Under "
            "dataset.cutoffs, a sequence's one label counts only if it ends before the first."
        )
    return (
        "The training data has no labels. Name a table's column with dataset.columns.label=NAME, "
        "or give arrays their labels or tags. task=forecasting needs none."
    )


def require_tags(codec: SeriesCodec) -> None:
    if not codec.tag.exists:
        raise SeqexpError(
            "The training data has a label for each sequence, and none for tokens. Give it tags, "
            "or use task=classification or task=regression."
            if codec.label.exists
            else _no_labels(codec)
        )


def rows_of(corpus: Corpus, sequence: int) -> dict[str, list[int]]:
    """Where the sequence's tokens stood in their table, if they came from one."""
    rows = corpus.tokens.get("row")
    return {} if rows is None else {"rows": corpus.by_sequence(rows)[sequence].tolist()}


class SeriesTask(Task):
    """The backbone sees values, their mask and an embedding of each category, but no label.

    Only a task that `predicts_next` may add `extra` inputs, from the labels so far.
    """

    codec_type = SeriesCodec

    def __init__(
        self, codec: SeriesCodec, backbone: BackboneFactory, embedding_size: int, extra: int = 0
    ) -> None:
        super().__init__()
        self.codec = codec
        sizes = [min(embedding_size, len(symbols)) for symbols in codec.symbols]
        self.embeddings = nn.ModuleList(map(nn.Embedding, map(len, codec.symbols), sizes))
        for embedding in self.embeddings.parameters():
            # A category that training never shows should start, and stay, near no effect.
            nn.init.normal_(embedding, std=0.1)
        if not (size := codec.input_size + sum(sizes) + extra):
            raise SeqexpError("The data has no inputs. Add a column of numbers or categories.")
        self.backbone = backbone(size)

    def inputs(self, batch: Batch) -> list[Tensor]:
        """(B, T, ...) parts."""
        numbers = [batch["values"], batch["missing"].float()] if self.codec.input_size else []
        return numbers + [e(batch["categories"][..., i]) for i, e in enumerate(self.embeddings)]

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        return self.backbone(torch.cat(self.inputs(batch), dim=-1), batch.lengths, state)

    def lacks_past(self, corpus: Corpus, sequence: int) -> dict[str, str]:
        """What stands in place of the next label, where the input has none of the earlier ones."""
        name = self.codec.label_column or "tags"
        return {
            "error": f"Sequence {corpus.name(sequence)} has no {name}, and this run predicts the "
            "next from those so far. Add them."
        }


class LabelTask(SeriesTask, SequenceTask):
    """A task with one label for each sequence."""

    def __init__(self, codec: SeriesCodec, backbone: BackboneFactory, embedding_size: int) -> None:
        if not codec.label.exists:
            raise SeqexpError(
                f"The labels change within every training sequence. {_FOR_TOKENS}"
                if codec.tag.exists
                else _no_labels(codec)
            )
        super().__init__(codec, backbone, embedding_size)
        self.pooled_size = 2 * self.backbone.output_size

    def pool(self, y: Tensor, lengths: Tensor) -> Tensor:
        """(B, 2H) the mean output and the last one."""
        real = mask_of(lengths, y.shape[1])[..., None]
        last = real & ~mask_of(lengths - 1, y.shape[1])[..., None]
        mean = y.where(real, 0).sum(dim=1) / lengths[:, None]
        return torch.cat([mean, y.where(last, 0).sum(dim=1)], dim=1)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        if len(mixed := np.flatnonzero(corpus.sequences["mixed"])):
            raise SeqexpError(
                f"The column {self.codec.label_column} changes within {len(mixed):,} {split} "
                f"sequence(s) ({some(map(corpus.name, mixed.tolist()))}), and this task needs one "
                f"label for each. Mend them. {_FOR_TOKENS}"
            )
        unlabelled = int((corpus.sequences["label"] == UNLABELLED).sum())
        return +Counter({"sequences without a label, not scored": unlabelled})
