import json
import shutil

import pytest

from seqexp.training.run import run
from tests import harness


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return folder, run(harness.experiment("text"), folder)


@pytest.mark.slow
@harness.each_case()
def test_it_prints_the_runs_test_object(cli, tmp_path, case):
    run(harness.experiment(*case, "trainer.max_steps=1"), tmp_path)
    code, out, err = cli("evaluate", tmp_path, "trainer.device=cpu", "--outputs", "rows.jsonl")
    assert code == 0, err
    assert json.loads(out) == json.loads((tmp_path / "result.json").read_text())["test"]
    assert (tmp_path / "rows.jsonl").read_text() == (tmp_path / "test_outputs.jsonl").read_text()


def test_another_strategy_and_size(cli, trained):
    folder, result = trained
    out = cli("evaluate", folder, "batching=chunked", "batching.max_tokens=8", "--split=valid").out
    assert json.loads(out) == pytest.approx(result["valid"], rel=1e-5)
    assert json.loads(cli("evaluate", folder, "batching=stateful").out)["joined"] is True


def test_new_files_are_scored_whole_with_the_runs_vocabulary(cli, trained, tmp_path):
    (tmp_path / "new.txt").write_text("hold\nzz\n")
    _, out, err = cli("evaluate", trained[0], "dataset.root=new.txt")
    assert json.loads(out)["targets"] == 8
    assert "2 tokens outside the vocabulary" in err


def test_the_runs_own_data_keeps_its_held_out_split_when_it_moves(cli, trained, tmp_path):
    folder, result = trained
    out = cli(
        "evaluate", folder, f"dataset.root={shutil.copy(result['data'], tmp_path / 'b.txt')}"
    ).out
    assert json.loads(out) == pytest.approx(result["test"], rel=1e-5)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("dataset.unit=word", "part of the trained model"),
        ("dataset.holdout=0.3", "has changed since"),
        ("model.hidden_size=9", "do not fit this model"),
        ("model=gru", "keeps its model"),
        ("new.txt", "Write key=value"),
        ("window=3", "batching.window"),
        ("batching.windo=3", "Did you mean batching.window?"),
    ],
)
def test_changes_that_would_mislead_are_refused(cli, trained, override, message):
    code, out, err = cli("evaluate", trained[0], override)
    assert (code, out) == (1, "")
    assert message in err
