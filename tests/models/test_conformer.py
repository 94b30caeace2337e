import pytest

from seqexp import SeqexpError, load
from seqexp.checks.backbone import check_backbone
from seqexp.models.conformer import CausalConformer, Conformer
from seqexp.training.run import run
from tests import harness
from tests.samples.speech import tones

CAUSAL = "model=conformer", "model.causal=true"


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        CAUSAL,
        (*CAUSAL, "model.kernel_size=1", "model.context=1"),
        ("model=conformer", "model.kernel_size=4", "model.context=3"),
    ],
    ids=str,
)
def test_every_check_holds(case):
    findings = list(check_backbone(harness.experiment("tidigits", *case).backbone))
    assert [finding for finding in findings if not finding.holds] == []
    assert any("windows" in finding.claim for finding in findings) == (CAUSAL[1] in case)


def test_only_the_causal_conformer_takes_windows():
    with pytest.raises(
        SeqexpError, match=r"model=conformer needs each sequence whole.*causal=true"
    ):
        harness.experiment("tidigits", "model=conformer", "batching=stateful")


class Empty(Conformer):
    pass


class Mine(Conformer):
    def no_weight_decay(self):
        return ["embed.weight"]


class MineCausal(CausalConformer):
    pass


def test_an_empty_subclass_has_the_causal_switch():
    experiment = harness.experiment("tidigits", *CAUSAL, f"model._target_={__name__}.Empty")
    assert experiment.backbone.func is CausalConformer


def test_the_causal_switch_never_replaces_a_subclass_that_has_methods():
    own = f"model._target_={__name__}.Mine"
    assert harness.experiment("tidigits", *CAUSAL, f"{own}Causal").backbone.func is MineCausal
    with pytest.raises(SeqexpError, match="extend CausalConformer"):
        harness.experiment("tidigits", *CAUSAL, own).backbone(4)


@pytest.mark.parametrize("kind", [Conformer, CausalConformer])
def test_a_class_does_not_ignore_the_causal_switch(kind):
    assert kind(4).causal == kind(4, causal=kind.causal).causal == kind.causal
    with pytest.raises(SeqexpError, match="causal"):
        kind(4, causal=not kind.causal)


@pytest.mark.parametrize("value", ["no", "1"])
def test_the_causal_switch_is_true_or_false(value):
    with pytest.raises(SeqexpError, match=rf"model\.causal={value} is not valid"):
        harness.experiment("speech", "model=conformer", f"model.causal={value}")


def test_the_causal_conformer_trains_under_windows_and_streams_with_its_front_end(tmp_path):
    case = "speech", *CAUSAL, "batching=stateful", "dataset.mels=12", "dataset.lookahead=18"
    run(harness.experiment(*case, "dataset.normalise=mean_variance"), tmp_path)
    model, samples = load(tmp_path), tones("ab cc bca a")
    assert model.module.encoder.front_end is not None
    stream = model.stream()
    for start in range(0, len(samples), 700):
        stream.feed((samples[start : start + 700], 8000))
    streamed, (whole,) = stream.end(), model.predict([(samples, 8000)])
    assert streamed["prediction"] == whole["prediction"]
    assert streamed["probability"] == pytest.approx(whole["probability"], rel=1e-3)
