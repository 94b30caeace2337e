"""Which declarations a subclass inherits, and that ours are true."""

from functools import cached_property

import pytest
import torch
from hydra.utils import get_class
from omegaconf import OmegaConf

from seqexp.config.settings import conf_folder
from seqexp.models.backbone import Backbone, map_state
from seqexp.models.conformer import CausalConformer
from seqexp.models.dropout import Layout, find_layouts, keyed
from seqexp.models.lstm import LSTM
from seqexp.models.packing import Packing
from seqexp.models.rocket import Rocket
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
        packed = model.forward_packed(x.flatten(0, 1), Packing.of([5, 13])) if cls.packs() else ()
    return (padded, packed), seen.names


@pytest.mark.parametrize("parent", BUILT_IN)
def test_an_empty_subclass_gives_its_parents_results_by_its_parents_path(parent):
    class Empty(parent):
        pass

    packs = parent is not Rocket
    assert fast_paths(Empty) == fast_paths(parent) == (packs, parent.carries_state, True, True)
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


def leaves(state):
    found = []
    map_state(found.append, state)
    return found


def with_one_changed(state, index, dimension, size):
    """The state, where one dimension of one tensor has another size."""
    changed = leaves(state)[index]
    shape = [*changed.shape[:dimension], size, *changed.shape[dimension + 1 :]]
    return map_state(lambda t: t.new_zeros(shape) if t is changed else t, state)


def both_paths(model):
    x = torch.randn(4, 9, 3)
    paths = (
        lambda state: model(x, torch.full((4,), 9), state),
        lambda state: model.forward(x=x, lengths=torch.full((4,), 9), state=state),
        lambda state: model.forward_packed(x.flatten(0, 1), Packing.of([9] * 4), state=state),
    )
    return paths if model.packs() else paths[:2]


@pytest.mark.parametrize("cls", [cls for cls in BUILT_IN if cls.carries_state])
def test_each_wrong_size_in_a_state_is_refused(cls):
    for run in both_paths(build(cls)):
        state = run(None)[-1]
        run(state)
        wrong = [state[:1], [*state, state[-1]], leaves(state)[0]]
        wrong.append(map_state(lambda t: t[:, None], state))
        for index, tensor in enumerate(leaves(state)):
            for dimension, size in enumerate(tensor.shape):
                sizes = {1, size - 1, size + 1} - {size}
                wrong += [with_one_changed(state, index, dimension, n) for n in sizes]
        for each in wrong:
            with pytest.raises(ValueError, match=f"do not fit {cls.__name__}"):
                run(each)


@pytest.mark.parametrize("cls", [cls for cls in BUILT_IN if not cls.carries_state])
def test_a_backbone_without_state_takes_none(cls):
    for run in both_paths(build(cls)):
        with pytest.raises(ValueError, match="no state"):
            run(torch.zeros(4, 8))


def test_a_users_state_needs_its_rows_and_the_parents_part_its_shapes():
    class Summing(LSTM):
        def forward(self, x, lengths, state=None):
            state = state or {"sum": 0, "inner": None}
            y, lengths, inner = super().forward(x, lengths, state["inner"])
            return y, lengths, {"sum": state["sum"] + x.sum(dim=1), "inner": inner}

    run = both_paths(build(Summing))[0]
    state = run(run(None)[-1])[-1]
    for index, dimension in [(0, 0), (1, 1)]:
        with pytest.raises(ValueError, match="do not fit Summing"):
            run(with_one_changed(state, index, dimension, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "PyTorch"])
@pytest.mark.parametrize("cls", BUILT_IN)
def test_nan_in_the_padding_reaches_no_output_or_gradient(cls, dtype):
    lengths = torch.tensor([9, 3, 8])
    real = (torch.arange(9) < lengths[:, None])[..., None]

    def trained(filling):
        model = build(cls).to(dtype).eval()
        x = torch.randn(3, 9, 3, dtype=dtype).where(real, filling).requires_grad_()
        y = model(x, lengths)[0].where(real, 0)
        return y, torch.autograd.grad(y.sin().sum(), [x, *model.parameters()])

    for filling in (torch.nan, -torch.inf, 3e38):
        torch.testing.assert_close(trained(filling), trained(0.0), rtol=0, atol=0)
