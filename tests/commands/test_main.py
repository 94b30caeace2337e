import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from seqexp import SeqexpError
from seqexp.config.compose import compose, parse_override
from tests import harness
from tests.samples import ptb


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["datset=ptb"], "Unknown key datset. Did you mean dataset?"),
        (["+datset=ptb"], "Unknown key datset. Did you mean dataset?"),
        (["dataset=pbt"], "There is no dataset=pbt. Did you mean ptb?"),
        (["model.hiden_size=3"], "Did you mean model.hidden_size?"),
        (["model=GRU"], "Did you mean gru?"),
        (["experiment=flights"], "needs a value for dataset.root"),
        (["+experiment=flights"], "without a +"),
        (["epochs=3"], "Did you mean trainer.epochs?"),
        (["trainer.device=cuda:99"], "needs GPU 99"),
        (["dataset.root=nowhere"], "nowhere does not exist"),
        (["dataset.root=."], "Found no TIDIGITS data in"),
        (["seed=0,1"], "--multirun"),
        (["seed=(1"], "Cannot parse"),
        (["seed", "1"], "Write seed=VALUE"),
        (["--optim.lr=1"], "Write optim.lr=VALUE"),
        (["model=null"], "Cannot start"),
        ([f"hydra.run.dir={__file__}/run"], "Not a directory"),
        (["hydra.sweep.dir=a"], "with hydra.run.dir"),
        (["seed=0,1", "-m", "hydra.run.dir=a"], "with hydra.sweep.dir"),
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
    assert len(err.splitlines()) <= 2


def test_an_experiment_inherits_what_it_needs_and_null_asks_for_the_stand_in(tmp_path):
    (tmp_path / "experiment").mkdir()
    file = tmp_path / "experiment" / "mine.yaml"
    file.write_text("seed: 1\n")
    with pytest.raises(SeqexpError, match="must begin with"):
        compose(["experiment=mine"], tmp_path)
    file.write_text("# @package _global_\ndefaults: [flights]\n")
    with pytest.raises(SeqexpError, match=r"experiment=mine needs a value for dataset\.root"):
        compose(["experiment=mine"], tmp_path)
    assert compose(["experiment=mine", "dataset.root=null"], tmp_path)["dataset"]["root"] is None


def test_a_tilde_in_a_runs_folder_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/a b")
    assert parse_override("hydra.run.dir=~/run") == ("hydra.run.dir", "/home/a b/run")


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


def test_a_sweep_over_long_and_awkward_paths(cli, tmp_path):
    roots = [f"{name} [v2,3]/{'long' * 50}/{'löng' * 40}" for name in "ab"]
    for root in roots:
        (tmp_path / root).mkdir(parents=True)
        ptb.write(tmp_path / root)
    sweep = [f"dataset.root={','.join(roots)}", "trainer.max_time=1e-6", "hydra.sweep.dir=s"]
    code, _, err = cli("-m", *harness.arguments("ptb", *sweep))
    assert code == 75, err
    used = [json.loads(path.read_text())["data"] for path in tmp_path.glob("s/*/result.json")]
    assert sorted(used) == [str(tmp_path / root) for root in roots]


def test_a_stand_in_is_named_at_the_start_at_the_end_and_in_the_result(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("seqexp.data.readers.hawkes.Hawkes.generates_data", False)  # It is small.
    tiny = [f"dataset.{split}_sequences=4" for split in ("train", "valid", "test")]
    code, _, err = cli("dataset=hawkes", *tiny, "trainer.max_steps=1", "hydra.run.dir=run")
    assert (code, err.count("Data: stand-in: "), err.count("Set dataset.root")) == (0, 2, 1)
    assert json.loads((tmp_path / "run" / "result.json").read_text())["data"].startswith("stand-in")


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(
    ("dataset", "name"),
    [("hawkes", "a simulated Hawkes process"), ("synthetic", "generated sequences")],
)
def test_generated_data_is_not_called_a_stand_in(cli, tmp_path, dataset, name):
    tiny = [f"dataset.{split}_sequences=4" for split in ("train", "valid", "test")]
    _, _, err = cli(f"dataset={dataset}", *tiny, "trainer.max_steps=1", "hydra.run.dir=run")
    err += cli("resume=run").err + cli("evaluate", "run").err
    assert (err.count(f"Data: {name}"), err.count(f"4 test sequences of {name}")) == (3, 1)
    assert "stand-in" not in err
    assert "dataset.root" not in err
    assert json.loads((tmp_path / "run" / "result.json").read_text())["data"] == f"stand-in: {name}"


@pytest.mark.parametrize("client", ["httpx", "httpx2"])
def test_a_downloads_requests_are_not_printed(cli, monkeypatch, client):
    http = pytest.importorskip(client)
    mock = http.MockTransport(lambda _: http.Response(404))

    def download(name):
        status = http.Client(transport=mock).get(f"https://hub.invalid/{name}").status_code
        raise OSError(f"status {status}")

    monkeypatch.setattr("tokenizers.Tokenizer", SimpleNamespace(from_pretrained=download))
    _, out, err = cli(*harness.arguments("ptb", "dataset.tokenizer=no/such", "hydra.run.dir=run"))
    assert "status 404" in err
    assert "HTTP Request" not in out + err


def test_prepare_describes_the_data(cli):
    code, out, _ = cli("prepare", *harness.arguments("ptb"))
    assert code == 0
    assert ["train", "22", "156", "3", "7.1", "12"] in [line.split() for line in out.splitlines()]


def test_help_and_config_errors_do_not_import_torch(tmp_path):
    program = """
import sys
from seqexp.commands.main import COMMANDS
from seqexp.commands.main import main
asked = [["--help"], ["dataset=x"], ["x=1"], ["+x=1"], ["resume=x"]]
early = asked[:2]
asked += [[command, "--help"] for command in (*COMMANDS, "resume=x")]
for arguments in asked:
    try:
        main(arguments)
    except SystemExit as stop:
        assert stop.code == ("--help" not in arguments), arguments
    assert "torch" not in sys.modules, arguments
    assert arguments not in early or "pydantic" not in sys.modules, arguments
"""
    environment = harness.subprocess_environment()
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert list(tmp_path.glob("outputs/*")) == []


@pytest.mark.slow
def test_a_file_that_a_users_module_leaves_open_is_flushed(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import seqexp\n"
        "class Mine(seqexp.Backbone):\n"
        "    file = open('notes.txt', 'w')\n"
        "    file.write('kept')\n"
        "    def __init__(self, input_size, **keys):\n"
        "        raise seqexp.SeqexpError('That is far enough.')\n"
        "    def forward(self): ...\n"
    )
    command = [sys.executable, "-m", "seqexp", "model._target_=mine.Mine"]
    environment = harness.subprocess_environment()
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "far enough" in done.stdout + done.stderr
    assert (tmp_path / "notes.txt").read_text() == "kept"


def test_help_shows_no_datasets_keys_until_one_is_named(cli):
    general, named = (cli("--help", *words).out for words in ([], ["dataset=hawkes"]))
    for key in ("data.readers", "tasks.heads", "branching", "lr: 0.01"):
        assert (key in general, key in named) == (False, True), key
    assert "lr: by dataset" in general
