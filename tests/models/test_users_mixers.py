"""A user's layer in the shared block, named in `model.mixers`."""

import json
import pickle

import pytest
import torch
from torch import nn

import seqexp
from seqexp import Mixer, SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.config.saved import read_saved, refuse_foreign_code
from seqexp.models.hybrid import Hybrid
from seqexp.training.run import run
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")


class Looping(Mixer):
    def __init__(self, size, expand: int, pace: float = 1.0):
        super().__init__()
        self.project, self.merge = (
            nn.Linear(size, 2 * expand * size),
            nn.Linear(expand * size, size),
        )
        self.pace = pace

    def forward(self, x, sequences, state):
        value, gate = self.project(x).chunk(2, dim=-1)
        h, cells = 0 if state is None else state, []
        for v, g in zip(value.unbind(1), gate.sigmoid().unbind(1), strict=True):
            h = h + self.pace * g * (v - h)
            cells.append(h)
        return self.merge(torch.stack(cells, dim=1)), h


class Scanning(Looping):
    packs = True

    def forward(self, x, sequences, state):
        value, gate = self.project(x).chunk(2, dim=-1)
        cells, state = sequences.scan(self.pace * gate.sigmoid(), value, state)
        return self.merge(cells), state


class Forgetting(Scanning):
    def forward(self, x, sequences, state):
        return super().forward(x, sequences, None)


class Averaging(Mixer):
    def __init__(self, size):
        super().__init__()

    def forward(self, x, sequences, state):
        return x.mean(dim=-2, keepdim=True).expand_as(x), None


class TwoWay(Averaging):
    causal = False


class FalselyPacking(Averaging):
    packs = True

    def forward(self, x, sequences, state):
        return x.cumsum(dim=-2) / 10, None


class Bare(Averaging):
    def forward(self, x, sequences, state):
        return x


def case(mixer, *more):
    mixers = f"model.mixers=[{__name__}.{mixer},attention]"
    return "hawkes", "model=hybrid", mixers, "model.num_layers=2", "trainer.max_steps=3", *more


def test_a_loop_and_the_shared_scan_train_alike_and_only_the_scan_is_packed(tmp_path):
    results = [
        run(harness.experiment(*case(name, "batching=packed")), tmp_path / name)
        for name in ("Looping", "Scanning")
    ]
    assert results[0]["test"]["loss"] == pytest.approx(results[1]["test"]["loss"], rel=1e-4)
    assert results[0]["padding"] > 0 == results[1]["padding"]


def test_a_mixer_takes_the_keys_that_it_names():
    named = "model=hybrid", f"model.mixers=[{__name__}.Looping]"
    mixer = (
        assemble(compose([*named, "model.expand=3", "+model.pace=0.5"])).backbone(4).blocks[0].mixer
    )
    assert (mixer.pace, mixer.merge.in_features) == (0.5, 3 * mixer.merge.out_features)
    for wrong, cause in [
        ("+model.pace=fast", "pace=fast is not valid"),
        ("+model.pase=1", "Unknown"),
    ]:
        with pytest.raises(SeqexpError, match=cause):
            assemble(compose([*named, wrong]))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (case("Forgetting", "batching=stateful"), "Forgetting loses its state"),
        (case("Averaging", "batching=padded"), "Averaging looks ahead"),
        (case("FalselyPacking", "batching=packed"), "FalselyPacking (lets padding|looks ahead)"),
        (case("TwoWay"), "model=hybrid looks ahead"),
        (case("Bare"), r"Bare.forward must return \(y, state\)"),
        (case("Absent"), "Cannot import model.mixers="),
        (case("SeqexpError"), "must be a subclass of Mixer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_mixer_is_refused_before_training(overrides, cause, tmp_path):
    with pytest.raises(SeqexpError, match=cause):
        run(harness.experiment(*overrides), tmp_path)


def test_a_run_records_its_mixer_and_imports_it_only_when_trusted(tmp_path):
    run(harness.experiment(*case("Scanning")), tmp_path)
    assert list(json.loads((tmp_path / "code.json").read_text())["digests"]) == [
        f"{__name__}.Scanning"
    ]
    with pytest.raises(SeqexpError, match=f"not seqexp's own: {__name__}.Scanning"):
        refuse_foreign_code(tmp_path, read_saved(tmp_path))
    assert any(
        isinstance(part, Scanning) for part in seqexp.load(tmp_path, trust=True).module.modules()
    )


class Wide(Averaging):
    def __init__(self, size, kernel_size=31):
        super().__init__(size)


def test_a_mixers_own_default_is_not_replaced_unnoticed():
    named = "model=hybrid", f"model.mixers=[{__name__}.Wide]"
    with pytest.raises(SeqexpError, match=r"default kernel_size=31, but model\.kernel_size is 4"):
        assemble(compose(named))
    assemble(compose([*named, "model.kernel_size=31"]))


def test_in_python_the_class_must_promise_no_more_than_its_mixers_and_can_be_pickled():
    with pytest.raises(SeqexpError, match="Averaging does not declare packs"):
        Hybrid(4, 8, mixers=[Averaging])
    model = Hybrid.variant({"mixers": [TwoWay]})(4, 8, mixers=[TwoWay])
    again, inputs = pickle.loads(pickle.dumps(model)), (torch.randn(1, 3, 4), torch.tensor([3]))
    assert not (again.causal or again.carries_state or again.packs())
    assert again(*inputs)[0].equal(model(*inputs)[0])


def test_a_mixer_that_loses_its_state_is_sampled_on_whole_texts_and_cannot_stream(tmp_path):
    def trained(mixer):
        run(harness.experiment("ptb", *case(mixer, "batching=padded")[1:]), tmp_path / mixer)
        return seqexp.load(tmp_path / mixer, trust=True)

    right, wrong = trained("Looping"), trained("Forgetting")
    lines, same = (model.sample(count=3, max_length=9) for model in (right, wrong))
    assert [line["sample"] for line in lines] == [line["sample"] for line in same]
    logs = [[line["log_probability"] for line in each] for each in (lines, same)]
    assert logs[0] == pytest.approx(logs[1], rel=1e-5)
    assert right.module.carries_state
    with pytest.raises(SeqexpError, match="other outputs in pieces than whole"):
        wrong.stream()
