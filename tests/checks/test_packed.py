"""The usual ways in which a packed path leaks from one sequence into the next."""

from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import seqexp
from seqexp.checks.backbone import check_backbone

CROSSES = "nothing crosses from one packed sequence to another"
EQUAL = "packed outputs and gradients equal the padded ones"
STATE = "each packed sequence has its own state, in and out"


class OneByOne(seqexp.Backbone):
    """Its packed path runs each sequence alone, or with the fault "joined" runs them as one."""

    def __init__(self, input_size, fault=None):
        super().__init__()
        self.output_size, self.fault = input_size, fault
        self.layer, self.dropout = self.make(input_size), seqexp.Dropout(0.3)

    def forward(self, x, lengths, state=None):
        y, state = self.mix(x, state)
        return self.dropout(y), lengths, state

    def forward_packed(self, x, packing, state=None):
        pieces = x.split(packing.lengths.tolist())
        if state is None or self.fault == "state ignored":
            ys, states = zip(*(self.mix(piece[None], None) for piece in pieces), strict=True)
        else:
            mixed = (self.mix(piece[None], state[i : i + 1]) for i, piece in enumerate(pieces))
            ys, states = zip(*mixed, strict=True)
        y = (self.mix(x[None], None)[0] if self.fault == "joined" else torch.cat(ys, dim=1))[0]
        state = torch.cat(states) if self.carries_state else None
        if self.fault == "state misplaced":
            state = state.roll(1, 0)
        if self.fault == "no gradient":
            y = y + self.mix(x[None], None)[0][0] * 0.1
            y = y - y.detach() + torch.cat(ys, dim=1)[0].detach()
        return (y if self.fault == "no dropout" else self.dropout(y)), state


class Recurrent(OneByOne):
    forward_packed = OneByOne.forward_packed

    def make(self, size):
        return nn.RNN(size, size, batch_first=True)

    def mix(self, x, state):
        y, _ = self.layer(x, None if state is None else state[None])
        return y, y[:, -1]


class Convolution(OneByOne):
    forward_packed = OneByOne.forward_packed
    carries_state = False

    def make(self, size):
        return nn.Conv1d(size, size, 2)

    def mix(self, x, state):
        return self.layer(nn.functional.pad(x.mT, (1, 0))).mT, None


class Attention(OneByOne):
    forward_packed = OneByOne.forward_packed
    carries_state = False

    def make(self, size):
        return nn.Linear(size, size)

    def mix(self, x, state):
        return scaled_dot_product_attention(self.layer(x), x, x, is_causal=True), None


def broken(kind, fault):
    return {f.claim for f in check_backbone(partial(kind, fault=fault)) if not f.holds}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Recurrent, Convolution, Attention])
def test_what_crosses_a_boundary_is_caught(kind):
    assert broken(kind, None) == set()
    assert broken(kind, "joined") - {STATE} == {CROSSES, EQUAL}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "claim"),
    [
        ("state ignored", STATE),
        ("state misplaced", STATE),
        ("no dropout", EQUAL),
        ("no gradient", EQUAL),
    ],
)
def test_so_is_a_packed_path_that_differs_in_another_way(fault, claim):
    assert broken(Recurrent, fault) == {claim}


def test_a_new_forward_does_not_inherit_a_packed_path():
    class Wider(Convolution):
        pass

    class Doubled(Convolution):
        def forward(self, x, lengths, state=None):
            return super().forward(2 * x, lengths, state)

    assert (Wider.packs(), Doubled.packs(), seqexp.Backbone.packs()) == (True, False, False)
