"""A task of three modules: an encoder, a backbone and a head.

The encoder suits the kind of input that the codec declares, and the head its kind of target.
Neither knows the other, so any encoder works with any head.
"""

from collections import Counter
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork, PackedStep
from seqexp.batching.placement import upload_together
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus
from seqexp.models.backbone import Backbone, State, map_state, validate_packed_output
from seqexp.models.decoding import NextTokens
from seqexp.models.dropout import has_dropout
from seqexp.models.packing import Packing
from seqexp.models.stack import Stack
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.heads.head import Head
from seqexp.tasks.objective import Scores
from seqexp.tasks.probe import Probe
from seqexp.tasks.task import Task

_FRESH = {"encoder": None, "backbone": None}


class ComposedTask(Task):
    """Its state is a dict of the encoder's and the backbone's."""

    def __init__(self, codec: Codec, encoder: Encoder, backbone: Backbone, head: Head) -> None:
        super().__init__()
        self.codec = codec
        self.encoder = encoder
        self.backbone = backbone
        self.head = head
        self.carries_state = encoder.carries_state and backbone.carries_state
        self.keeps_length = (encoder.tokenwise or encoder.keeps_length) and backbone.keeps_length
        self.batch_first_dropout = backbone.batch_first_dropout and all(
            part.tokenwise or not has_dropout(part) for part in (encoder, head)
        )
        if head.label_parts is not None:
            self.label_parts = tuple(f"head.{part}" for part in head.label_parts)
        self.optional_parts = tuple(f"head.{part}" for part in head.optional_parts)
        self.target_keys = head.target_keys
        head.model_probe = Probe(self)

    @property
    def objective(self) -> Head:
        return self.head

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        y, lengths, state = self.hidden_states(batch, state, intact=False)
        return self.head.per_token(y), lengths, state

    def hidden_states(
        self, batch: Batch, state: State, intact: bool = True
    ) -> tuple[Tensor, Tensor, State]:
        """As `forward`, with the backbone's (B, T, H) output as `y`. `intact` is as in `inputs`."""
        state = state or _FRESH
        x, lengths, encoder_state = self.inputs(batch, state["encoder"], intact)
        y, lengths, backbone_state = self.backbone(x, lengths, state["backbone"])
        return y, lengths, {"encoder": encoder_state, "backbone": backbone_state}

    def forward_packed(
        self, batch: PackedStep, state: State, wants_state: bool
    ) -> tuple[Tensor, State]:
        """The encoder and the head see each token as a separate row. Only the backbone is told
        where the sequences begin and end."""
        state = state or _FRESH
        x, _, _ = self.inputs(batch.tokens, None)
        packing = Packing(batch.rows.lengths, batch.offsets, upload_together, wants_state)
        y, backbone_state = self.backbone.forward_packed(x.squeeze(1), packing, state["backbone"])
        y = validate_packed_output(self.backbone, y, len(x))
        y = self.head.per_token(y.unsqueeze(1)).squeeze(1)
        return y, {"encoder": None, "backbone": backbone_state}

    def next_output(self, batch: Batch, state: State, tokens: NextTokens) -> tuple[Tensor, State]:
        """A stack keeps its keys in place, unless a subclass has a `forward` of its own."""
        backbone = self.backbone
        if not isinstance(backbone, Stack) or type(backbone).forward is not Stack.forward:
            return super().next_output(batch, state, tokens)
        x, _, encoder_state = self.inputs(batch, state["encoder"])
        y, backbone_state = backbone.mix(x, tokens, state["backbone"])
        return self.head.per_token(y)[:, 0], {"encoder": encoder_state, "backbone": backbone_state}

    def inputs(
        self, batch: Batch, state: State, intact: bool = False
    ) -> tuple[Tensor, Tensor, State]:
        """What the backbone gets. With `intact`, the head hides none of it."""
        encode = self.encoder if intact else partial(self.head.run_encoder, self.encoder)
        x, lengths, state = encode(batch, state)
        feedback = self.head.feedback(batch)
        if feedback:
            x = torch.cat([x, *feedback], dim=-1)
        return x, lengths, state

    def needs_padding(self) -> nn.Module | None:
        if not self.encoder.tokenwise:
            return self.encoder
        if not self.head.tokenwise:
            return self.head
        return None if self.backbone.packs() else self.backbone

    def forward_host_work(self) -> list[HostWork]:
        return [*self.encoder.forward_host_work(), *self.head.forward_host_work()]

    def passed_state(self, state: State) -> State:
        """An encoder's state belongs to one sequence, as the position reached in a text does."""
        if state["backbone"] is None:
            return None
        return state | {"encoder": map_state(torch.zeros_like, state["encoder"])}

    def initialise_parts(self) -> None:
        self.encoder.initialise()
        self.head.initialise()

    def inspect_split(self, corpus: Corpus, split: str) -> Counter[str]:
        self.codec.inspect(corpus, split, self.head.predicts)
        if self.codec.label_target is not None:
            self.codec.label_target.inspect(corpus, split)
        self.encoder.inspect(corpus, split)
        return self.head.inspect(corpus, split)

    def draw_pictures(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        super().draw_pictures(corpus, scores, folder)
        self.encoder.draw(corpus, folder)
