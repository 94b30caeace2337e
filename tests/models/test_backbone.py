"""Which declarations a subclass inherits, and that ours are true."""

from functools import cached_property

import pytest
import torch
from hydra.utils import get_class
from omegaconf import OmegaConf

from seqexp.config.settings import conf_folder
from seqexp.models.backbone import Backbone
from seqexp.models.conformer import CausalConformer
from seqexp.models.dropout import Layout, find_layouts, keyed
from seqexp.models.lstm import LSTM
from seqexp.models.packing import Packing
from tests import harness
from tests.models.kernel_tools import Operations

UNDECLARED = (False, False, None, False)


def conf(name):
    content = OmegaConf.to_container(OmegaConf.load(conf_folder() / "model" / f"{name}.yaml"))
    return content.get("model", content)


BUILT_IN = [*(get_class(conf(n)["_target_"]) for n in harness.options("model")), CausalConformer]


def fast_paths(cls):
    return cls.packs(), cls.merges_windows, cls.keeps_length, cls.batch_first_dropout


def build(cls):
    torch.manual_seed(0)
    return cls(3, hidden_size=8, dropout=0.2)


def trace(cls):
    """The results of both paths in training, and the operations that gave them."""
    model, x = build(cls), torch.randn(2, 9, 3)
    with Operations() as seen:
        padded = model(x, torch.tensor([9, 9]))
        packed = model.forward_packed(x.flatten(0, 1), Packing.of([5, 13]))
    return (padded, packed), seen.names


@pytest.mark.parametrize("parent", BUILT_IN)
def test_an_empty_subclass_gives_its_parents_results_by_its_parents_path(parent):
    class Empty(parent):
        pass

    assert fast_paths(Empty) == fast_paths(parent) == (True, parent.carries_state, True, True)
    results, operations = trace(Empty)
    expected_results, expected_operations = trace(parent)
    torch.testing.assert_close(results, expected_results, rtol=0, atol=0)
    assert operations == expected_operations


@pytest.mark.parametrize(
    "members",
    [
        {"__init__": lambda self: None},
        {"forward": lambda self: None},
        {"helper": staticmethod(lambda: None)},
        {"helper": classmethod(lambda cls: None)},
        {"dropout": property(lambda self: None)},
        {"dropout": cached_property(lambda self: None)},
    ],
)
def test_a_subclass_with_a_method_inherits_no_fast_path(members):
    direct = type("Direct", (LSTM,), members)
    mixed = type("Mixed", (type("Mixin", (), members), LSTM), {})
    grandchild = type("Grandchild", (direct,), {})
    assert {fast_paths(cls) for cls in (direct, mixed, grandchild, Backbone)} == {UNDECLARED}


def test_a_subclass_declares_each_fast_path_again_and_hands_it_on():
    class Narrow(LSTM):
        forward_packed = LSTM.forward_packed
        keeps_length = True

        def __init__(self, input_size):
            super().__init__(input_size, 8)

    class Empty(type("Mixin", (), {"tag": 1}), Narrow):
        pass

    assert fast_paths(Narrow) == fast_paths(Empty) == (True, False, True, False)


@pytest.mark.parametrize("cls", BUILT_IN)
def test_trial_passes_would_find_what_our_backbones_declare(cls):
    model = build(cls)
    model.batch_first_dropout = False

    def forward(rows, tokens):
        with keyed(torch.zeros(rows, tokens, dtype=torch.long)):
            y, lengths, _ = model(torch.zeros(rows, tokens, 3), torch.full((rows,), tokens))
        assert lengths.tolist() == [y.shape[1]] * rows == [tokens] * rows

    assert set(find_layouts(model, forward, 12)) == {Layout()}
