"""Handwriting synthesis (Graves, 2013): the next pen point, given the text."""

import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.corpus import Corpus
from seqexp.data.readers.handwriting.codec import HandwritingCodec
from seqexp.errors import SeqexpError, some
from seqexp.models.backbone import BackboneFactory, State
from seqexp.settings import Count, Positive
from seqexp.tasks.pen import FEATURES, Pen, features, shown
from seqexp.tasks.pen_pictures import draw_window
from seqexp.tasks.task import Scores
from seqexp.tasks.text_window import TextWindow


class Synthesis(Pen):
    """One backbone tracks the pen and moves the window. A second writes what the window reads."""

    def __init__(
        self,
        codec: HandwritingCodec,
        backbone: BackboneFactory,
        components: Count = 20,
        scale_floor: Positive = 0.05,
        window_components: Count = 3,
        embedding_size: Count = 64,
    ) -> None:
        tracker = backbone(FEATURES)
        added = tracker.output_size + embedding_size
        super().__init__(codec, lambda size: backbone(size + added), components, scale_floor)
        self.tracker = tracker
        self.window = TextWindow(
            tracker.output_size, len(codec.symbols), embedding_size, window_components, codec.pace
        )

    def follow(
        self, points: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor, state: State
    ) -> tuple[Tensor, Tensor, State]:
        tracking, position, writing = state or (None, None, None)
        x = features(points)
        tracked, _, tracking = self.tracker(x, lengths, tracking)
        read, position = self.window(tracked, text, text_lengths, position)
        y, lengths, writing = self.backbone(torch.cat([x, tracked, read], dim=-1), lengths, writing)
        return y, lengths, (tracking, position, writing)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        if split == "train" and corpus.sequences["text"].lengths.max() == 1:
            raise SeqexpError(
                "No training line has text, which task=synthesis needs. Use task=pen."
            )
        return Counter()

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        super().draw(corpus, scores, folder)
        line = np.array(shown(corpus)[:1])
        batch = collate(corpus, Rows.whole(line, corpus.lengths), self.head.weight.device)
        tracked, _, _ = self.tracker(features(batch["points"]), batch.lengths)
        weights, _ = self.window.weights(tracked, batch["text_lengths"], batch["text"].shape[1])
        draw_window(weights[0].cpu().numpy(), corpus.text("text", line[0]), folder / "window.png")

    def text_of(self, prompt: str) -> str:
        text = unicodedata.normalize("NFC", prompt.strip())
        if not text:
            raise SeqexpError("task=synthesis needs a text to write. Give one with --text.")
        if unknown := sorted(set(text) - set(self.codec.symbols)):
            known = "".join(sorted(symbol for symbol in self.codec.symbols if len(symbol) == 1))
            raise SeqexpError(
                f"Cannot write {text!r}: the training text has no {some(map(repr, unknown))}. "
                f"It has {known!r}."
            )
        return text
