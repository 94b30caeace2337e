import json

import pytest

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.training.run import run
from tests import harness


def test_a_run_reports_its_losses_and_scribbles(cli, tmp_path):
    result = run(harness.experiment("handwriting", "task=pen"), tmp_path / "run")
    lines = result["splits"]["test"]["sequences"]
    for scores in (result["test"], result["baseline"]):
        assert scores["loss"] == pytest.approx(scores["move_loss"] + scores["pen_loss"])
        assert scores["loss_per_sequence"] * lines == pytest.approx(
            scores["loss"] * scores["targets"]
        )
    assert [path.name for path in (tmp_path / "run" / "pictures").iterdir()] == ["samples.png"]

    outcome = cli("predict", "run")
    assert (tmp_path / json.loads(outcome.out)["picture"]).read_bytes().startswith(b"\x89PNG")
    assert "Train with task=synthesis" in cli("predict", "run", "--text", "abc").err


def test_a_model_that_looks_ahead_is_refused():
    with pytest.raises(SeqexpError, match="looks ahead"):
        harness.experiment("handwriting", "model=bilstm")


def test_the_baseline_on_real_data_is_as_strong_as_the_known_one(real_data):
    experiment = harness.experiment("handwriting", f"dataset.root={real_data / 'handwriting'}")
    data = prepare(experiment.reader)
    train, valid = data.splits["train"], data.splits["valid"]
    _, outputs = experiment.build_task(data.codec).objective.baseline(train, valid)
    assert outputs["loss"].sum() / valid.size == pytest.approx(0.64, abs=0.03)
