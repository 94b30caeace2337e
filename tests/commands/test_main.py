import json
import subprocess
import sys

import pytest

from tests import harness
from tests.samples import ptb


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["datset=ptb"], "Unknown key datset. Did you mean dataset?"),
        (["+datset=ptb"], "Unknown key datset. Did you mean dataset?"),
        (["dataset=pbt"], "There is no dataset=pbt. Did you mean ptb?"),
        (["model.hiden_size=3"], "Did you mean model.hidden_size?"),
        (["+model.hiden_size=3"], "Did you mean model.hidden_size?"),
        (["model.hidden_size=big"], "model.hidden_size=big is not valid"),
        (["model.hidden_size=true"], "model.hidden_size=true is not valid"),
        (["model.dropout=1.5"], "model.dropout=1.5 is not valid: it should be less than 1"),
        (["task.masking.bands=-1"], "task.masking.bands=-1 is not valid"),
        (["optim.lr=nan"], "optim.lr=nan is not valid"),
        (["seed=abc"], "seed=abc is not valid"),
        (["trainer.monitor=perplexity"], "trainer.monitor=perplexity is no metric here"),
        (["trainer.device=cuda:99"], "needs GPU 99"),
        (["dataset=text", "dataset.encoding=utf9"], "dataset.encoding=utf9 is not valid"),
        (["batching.batch_size=2", "batching.max_tokens=9"], "Set exactly one of"),
        (["model=bilstm", "batching=stateful"], "Use batching=bucketed, or model=lstm"),
        (["dataset.root=nowhere"], "nowhere does not exist"),
        (["dataset.root=."], "Found no TIDIGITS data in"),
        (["seed=0,1"], "--multirun"),
        (["seed=(1"], "Cannot parse"),
        (["model=null"], "Cannot start"),
        ([f"hydra.run.dir={__file__}/run"], "Not a directory"),
        (["evaluat"], "Did you mean evaluate?"),
        (["evaluate", "."], "is not a run directory"),
        (["resume=."], "is not a run directory"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_a_short_message(cli, arguments, message):
    code, out, err = cli(*arguments)
    assert (code, out) == (1, "")
    assert message in err
    assert len(err.splitlines()) <= 4


def test_a_sequence_over_the_budget_is_named(cli):
    budget = ["batching.batch_size=null", "batching.max_tokens=11"]
    code, _, err = cli(*harness.arguments("ptb", *budget))
    assert code == 1
    assert "Training sequence ptb.train.txt:" in err
    assert "Raise max_tokens to 12 or more" in err


def test_an_awkward_relative_path_is_found_again_from_elsewhere(cli, tmp_path, monkeypatch):
    root = f"dätä [v2]/it's (a), b=c/{'long' * 50}"
    (tmp_path / root).mkdir(parents=True)
    ptb.write(tmp_path / root)
    code, _, err = cli(*harness.arguments("ptb", f"dataset.root={root}", "trainer.max_time=1e-6"))
    assert code == 75, err
    (run,) = (tmp_path / "outputs").iterdir()
    assert json.loads((run / "result.json").read_text())["status"] == "interrupted"

    monkeypatch.chdir(run)
    assert cli("resume=.").code == 75
    assert cli("resume=.", "trainer.max_time=01:00:00").code == 0
    assert json.loads((run / "result.json").read_text())["steps"] == 12


def test_a_stand_in_is_named_at_the_start_in_the_summary_and_in_the_result(cli, tmp_path):
    tiny = ["model.hidden_size=4", "trainer.max_steps=1", "dataset.lookahead=0"]
    code, _, err = cli("dataset=tidigits", *tiny, "hydra.run.dir=run")
    assert (code, err.count("Data: stand-in: digit strings")) == (0, 2)
    assert json.loads((tmp_path / "run" / "result.json").read_text())["data"].startswith("stand-in")


def test_prepare_describes_the_data(cli):
    code, out, _ = cli("prepare", *harness.arguments("ptb"))
    assert code == 0
    assert ["train", "22", "156", "3", "7.1", "12"] in [line.split() for line in out.splitlines()]


def test_help_and_config_errors_do_not_import_torch(tmp_path):
    program = """
import sys
from seqexp.commands.main import COMMANDS, main
asked = [["--help"], ["dataset=x"], ["x=1"], ["+x=1"], *([c, "--help"] for c in COMMANDS)]
for arguments in asked:
    try:
        main(arguments)
    except SystemExit as stop:
        assert stop.code == ("--help" not in arguments), arguments
    assert "torch" not in sys.modules, arguments
"""
    environment = harness.subprocess_environment()
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert list(tmp_path.glob("outputs/*")) == []
