"""Each tracker writes to an offline store, which its library's own reader reads back."""

import json
import math
import os
import re
import shutil
import signal
import subprocess
from collections import defaultdict
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

import pytest

from seqexp import SeqexpError
from seqexp.config.saved import refuse_stored_uri
from seqexp.loggers import trackers
from seqexp.runs.directory import RunDirectory
from seqexp.runs.resume import flatten
from seqexp.training.run import run
from seqexp.training.trainer import Trainer
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")

OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_SILENT": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__SAVE_REQUIREMENTS": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
SECRET_URI = "postgresql://me:hunter2@db.invalid/runs"


@dataclass
class Record:
    name: str = ""
    group: str | None = None
    status: str = "running"
    stopped_by: str | None = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: dict = field(default_factory=lambda: defaultdict(list))
    own: object = None
    """As the library has it."""

    def steps(self, name):
        return [step for step, _ in self.history[name]]


class WandbStore:
    name, kind = "wandb", trackers.Wandb

    def __init__(self, root, monkeypatch):
        self.root, self.wandb = root, pytest.importorskip("wandb")

    def entries(self, file):
        """What `wandb leet inspect --json` prints, without starting Python for it."""
        command = [self.wandb.util.get_core_path(), "leet", "inspect", "--no-observability"]
        out = subprocess.check_output([*command, "--json", "--run-file", file, file.parents[1]])
        return [json.loads(line) for line in out.splitlines()]

    def records(self):
        """Files with one id are joined in order of their start, as `wandb sync` joins them."""
        self.wandb.teardown()
        files = {}
        for entries in map(self.entries, self.root.rglob("*.wandb")):
            if start := next((entry["run"] for entry in entries if entry["type"] == "run"), None):
                files[start["start_time"]] = start, entries
        records = defaultdict(Record)
        for _, (start, entries) in sorted(files.items()):
            assert start["resume"]
            record = records[start["run_id"]]
            record.name, record.group = start["display_name"], start.get("run_group")
            record.own, record.status = start, "running"
            for entry in entries:
                self.apply(record, entry["type"], entry.get(entry["type"], {}))
        return list(records.values())

    def apply(self, record, kind, content):
        if kind == "config":
            record.config |= {k: str(v) for k, v in flatten(content["update"]).items()}
        elif kind == "summary":
            record.summary |= content["update"]
            record.stopped_by = record.summary.get("stopped_by")
        elif kind == "history":
            for name, value in content["item"].items():
                record.history[name].append((content["item"]["step"], float(value)))
        elif kind == "exit":
            codes = {0: "finished", 1: "failed", 255: "interrupted"}
            record.status = codes[content.get("exit_code", 0)]

    def sender(self):
        return self.wandb.Run, "log"


class MLflowStore:
    name, kind = "mlflow", trackers.MLflow

    def __init__(self, root, monkeypatch):
        self.mlflow = pytest.importorskip("mlflow")
        # Making a database takes seconds, so the tests share one, with an experiment each.
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{harness.SCRATCH}/mlflow.db")
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", str(root))
        self.client, self.experiment = self.mlflow.MlflowClient(), str(root)

    def records(self, experiment=None):
        found = self.client.get_experiment_by_name(experiment or self.experiment)
        runs = self.client.search_runs([found.experiment_id], order_by=["start_time ASC"])
        return [self.record(stored) for stored in runs]

    def record(self, stored):
        info, tags, status = stored.info, stored.data.tags, stored.info.status.lower()
        status = "interrupted" if status == "killed" else status
        record = Record(info.run_name, tags.get("group"), status, tags.get("stopped_by"))
        changed = {k.removeprefix("resumed."): tags[k] for k in tags if k.startswith("resumed.")}
        record.config, record.summary = stored.data.params | changed, stored.data.metrics
        for name in record.summary:
            history = self.client.get_metric_history(info.run_id, name)
            record.history[name] = sorted((metric.step, metric.value) for metric in history)
        record.own = stored
        return record

    def sender(self):
        return self.mlflow.MlflowClient, "log_batch"


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("WANDB_", "MLFLOW_"))]:
        monkeypatch.delenv(name)
    homes = {f"WANDB_{kind}_DIR": str(tmp_path / "home") for kind in ("CACHE", "CONFIG", "DATA")}
    for name, value in (OFFLINE | homes).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    store = WandbStore(tmp_path, monkeypatch)
    yield store
    store.wandb.teardown()


@pytest.fixture
def mlflow(tmp_path, monkeypatch):
    return MLflowStore(tmp_path, monkeypatch)


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.slow) for name in ("wandb", "mlflow")])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "run"


def train(store, folder, *overrides):
    logger = [f"logger={store.name}"] if store else []
    return run(harness.experiment("ptb", *logger, "trainer.log_every=2", *overrides), folder)


def assert_complete(record, folder):
    """The record holds each line of metrics.jsonl once, and the result."""
    directory = RunDirectory(folder)
    lines, result = directory.read_lines(directory.metrics), directory.read_json(directory.result)
    for split in ("train", "valid"):
        expected = [(line["step"], line["loss"]) for line in lines if line["split"] == split]
        assert record.history[f"{split}/loss"] == expected != []
    assert record.history["test/loss"][-1] == (result["steps"], result["test"]["loss"])
    assert record.summary["test/loss"] == result["test"]["loss"]
    assert record.summary["best_valid/loss"] == result["valid"]["loss"]
    assert record.summary["run/parameters"] == result["parameters"]
    assert (record.status, record.stopped_by) == ("finished", None)


@contextmanager
def at_step(step, action):
    """Acts when so many steps are done and logged."""
    original = Trainer._step

    def acting(self, run):
        if self.progress.steps == step:
            action()
        original(self, run)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_step", acting)
        yield


def fail(*_, **__):
    raise OSError(f"No answer from {SECRET_URI}")


def test_a_record_holds_the_config_the_metrics_and_the_result(store, folder):
    train(store, folder)
    train(store, folder)
    (record,) = store.records()
    assert_complete(record, folder)
    assert (record.name, record.group, record.steps("test/loss")) == ("run", None, [12])
    assert (record.config["choices.model"], record.config["model.hidden_size"]) == ("lstm", "8")
    assert not [key for key in record.config if key.startswith("logger") or "suggests" in key]


def test_an_interrupted_run_continues_its_record(store, folder, cli):
    with at_step(3, lambda: os.kill(os.getpid(), signal.SIGTERM)):
        train(store, folder)
    (record,) = store.records()
    assert (record.status, record.stopped_by) == ("interrupted", "SIGTERM")
    assert "test/loss" not in record.summary
    assert cli(f"resume={folder}", "trainer.epochs=3").code == 0
    (record,) = store.records()
    assert_complete(record, folder)
    assert (record.config["trainer.epochs"], record.steps("valid/loss")) == ("3", [6, 12, 18])


def test_the_released_form_of_trackers_json_is_continued(store, folder):
    """No archive holds this file, since it names a record in another program's store."""
    with at_step(3, lambda: os.kill(os.getpid(), signal.SIGTERM)):
        train(store, folder)
    path = folder / "trackers.json"
    record_id = re.search(r'"id": "(\w+)"', path.read_text())[1]
    entry = {"id": record_id, "folder": str(folder), "sent": [4, 0], "status": "interrupted"}
    path.write_text(json.dumps({"format": 1, store.name: entry}))
    train(store, folder)
    (record,) = store.records()
    assert_complete(record, folder)


def test_steps_after_the_last_checkpoint_are_recorded_once(store, folder):
    with at_step(11, fail), pytest.raises(OSError, match="No answer"):
        train(store, folder)
    (record,) = store.records()
    assert (record.status, record.steps("train/loss")) == ("failed", [2, 4, 6, 8, 10])
    assert record.stopped_by == "No answer from postgresql://***@db.invalid/runs"
    train(store, folder)
    (record,) = store.records()
    assert_complete(record, folder)


def test_a_kill_loses_no_line_that_was_still_buffered(store, folder, tmp_path):
    def kill():
        shutil.copytree(folder, tmp_path / "as-killed")
        fail()

    with at_step(11, kill), pytest.raises(OSError, match="No answer"):
        train(store, folder)
    shutil.rmtree(folder)
    train(store, (tmp_path / "as-killed").rename(folder))
    (record,) = store.records()
    assert set(record.steps("train/loss")) == {2, 4, 6, 8, 10, 12}


def test_a_run_that_starts_again_from_nothing_gets_a_new_record(store, folder):
    with at_step(3, fail), pytest.raises(OSError, match="No answer"):
        train(store, folder)
    train(store, folder, "seed=1")
    failed, finished = store.records()
    assert (failed.status, failed.config["seed"], finished.config["seed"]) == ("failed", "0", "1")
    assert_complete(finished, folder)


def test_a_moved_run_keeps_its_record_and_a_copy_gets_its_own(store, folder, tmp_path):
    train(store, folder, "trainer.max_steps=2")
    moved = folder.rename(tmp_path / "moved")
    train(store, moved, "trainer.max_steps=3")
    copy = shutil.copytree(moved, tmp_path / "copy")
    train(store, copy, "trainer.max_steps=5")
    original, copied = store.records()
    assert_complete(original, moved)
    assert_complete(copied, copy)
    assert copied.name == "copy"


@pytest.mark.parametrize("steps", [3, 5], ids=["finished", "trained-on"])
def test_a_logger_that_joins_later_gets_the_whole_run(store, folder, steps):
    train(None, folder, "trainer.max_steps=3")
    train(store, folder, f"trainer.max_steps={steps}")
    (record,) = store.records()
    assert_complete(record, folder)


def test_a_record_catches_up_on_steps_that_were_trained_without_it(store, folder):
    train(store, folder, "trainer.max_steps=2")
    train(None, folder, "trainer.max_steps=5")
    train(store, folder, "trainer.max_steps=5")
    (record,) = store.records()
    assert_complete(record, folder)


def test_an_outage_delays_the_metrics_and_not_the_training(store, folder, monkeypatch, caplog):
    with (
        monkeypatch.context() as outage,
        at_step(3, lambda: outage.setattr(*store.sender(), fail)),
        at_step(9, outage.undo),
    ):
        assert train(store, folder)["status"] == "finished"
    (record,) = store.records()
    assert_complete(record, folder)
    assert caplog.text.count("Training goes on") == 1
    assert "hunter2" not in caplog.text


def test_a_resume_completes_a_record_after_an_outage_at_the_end(store, folder, monkeypatch, caplog):
    with monkeypatch.context() as outage, at_step(3, lambda: outage.setattr(*store.sender(), fail)):
        assert train(store, folder)["status"] == "finished"
    assert f"resume={folder}" in caplog.text
    assert store.records()[0].steps("train/loss") == [2]
    train(store, folder)
    (record,) = store.records()
    assert_complete(record, folder)


def test_a_sweeps_jobs_are_grouped_and_each_has_its_own_record(store, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("seqexp.reporting.report.write_report", str)
    monkeypatch.setenv("WANDB_RUN_ID", "shared")
    job = harness.arguments("ptb", f"logger={store.name}", "trainer.max_steps=2", "seed=0,1")
    assert cli("-m", *job, "hydra.sweep.dir=seeds").code == 0
    records = store.records()
    assert [(r.group, r.config["seed"]) for r in records] == [("seeds", "0"), ("seeds", "1")]
    for record in records:
        assert_complete(record, tmp_path / "seeds" / record.name)


def test_the_record_has_the_values_that_were_chosen_from_the_data(store, folder):
    result = train(store, folder, "trainer.epochs=auto", "trainer.max_steps=1")
    assert store.records()[0].config["trainer.epochs"] == str(result["chosen"]["trainer.epochs"])


def test_no_name_or_value_is_refused(store, folder, caplog):
    names = ["recall@5", "dev+", "dev*", "a/../b", "a//b", "x" * 300, "x" * 301, "größe (%)"]
    folder.mkdir()
    with closing(store.kind(folder, 0)) as logger:
        logger.on_run_start({"notes": "n" * 7000, "a[0]": 1, "root": SECRET_URI})
        logger.log("valid", 1, {"nan": math.nan, "inf": math.inf, "none": None, "text": "words"})
        sets = {name: {"loss": 100.0 + i} for i, name in enumerate(names)}
        logger.on_run_end({"status": "finished", "steps": 1, "valid": {}, "test_sets": sets})
    (record,) = store.records()
    assert "failed" not in caplog.text
    losses = [value for name, value in record.summary.items() if name.startswith("test_sets/")]
    assert sorted(losses) == list(range(100, 100 + len(names)))
    assert all(math.isnan(record.history[f"valid/{name}"][0][1]) for name in ("nan", "inf", "none"))
    assert record.config["notes"].startswith("n" * 6000)
    assert record.config["root"] == "postgresql://***@db.invalid/runs"


@pytest.mark.slow
def test_wandbs_keys_win_over_its_variables(wandb, folder, tmp_path, monkeypatch):
    variables = {"PROJECT": "p", "ENTITY": "e", "NAME": "n", "RUN_GROUP": "g", "TAGS": "a,b"}
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    train(wandb, folder, "trainer.max_steps=1")
    keys = ["project=P", "entity=E", "run_name=N", "group=G", "tags=[A]"]
    train(wandb, folder, "trainer.max_steps=2", *(f"logger.{key}" for key in keys))
    fields = ("project", "entity", "display_name", "run_group", "tags")
    first, second = wandb.records()
    assert [first.own[name] for name in fields] == ["p", "e", "n", "g", ["a", "b"]]
    assert [second.own[name] for name in fields] == ["P", "E", "N", "G", ["A"]]
    assert_complete(second, folder)


@pytest.mark.slow
def test_a_disabled_wandb_takes_no_lines_from_the_record(wandb, folder):
    train(wandb, folder, "trainer.max_steps=1")
    train(wandb, folder, "trainer.max_steps=2", "logger.mode=disabled")
    train(wandb, folder, "trainer.max_steps=3")
    (record,) = wandb.records()
    assert_complete(record, folder)


@pytest.mark.slow
def test_mlflows_keys_win_over_its_variables(mlflow, folder, monkeypatch):
    train(mlflow, folder, "trainer.max_steps=1")
    uri = os.environ["MLFLOW_TRACKING_URI"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unknown-scheme://")
    keys = [f"tracking_uri={uri}", "experiment=E", "run_name=N", "group=G", "tags={stage:1}"]
    train(mlflow, folder, "trainer.max_steps=2", *(f"logger.{key}" for key in keys))
    (record,) = mlflow.records("E")
    assert (record.name, record.group, record.own.data.tags["stage"]) == ("N", "G", "1")
    assert_complete(record, folder)


@pytest.mark.slow
def test_mlflow_follows_a_key_back_to_its_first_value(mlflow, folder):
    for steps, every in [(1, 2), (2, 3), (3, 2)]:
        train(mlflow, folder, f"trainer.max_steps={steps}", f"trainer.log_every={every}")
    (record,) = mlflow.records()
    assert record.own.data.params["trainer.max_steps"] == "1"
    assert (record.config["trainer.max_steps"], record.config["trainer.log_every"]) == ("3", "2")


@pytest.mark.slow
def test_a_deleted_mlflow_record_is_replaced(mlflow, folder):
    train(mlflow, folder, "trainer.max_steps=1")
    mlflow.client.delete_run(mlflow.records()[0].own.info.run_id)
    train(mlflow, folder, "trainer.max_steps=2")
    (record,) = mlflow.records()
    assert_complete(record, folder)


@pytest.mark.slow
def test_a_store_that_cannot_be_opened_leaves_the_run_as_it_was(mlflow, folder, monkeypatch):
    train(None, folder, "trainer.max_steps=1")
    before = (folder / "result.json").read_text()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unknown-scheme://me:hunter2@store")
    with pytest.raises(SeqexpError, match=r"unknown-scheme://\*\*\*@store") as refusal:
        train(mlflow, folder, "trainer.max_steps=2")
    assert "hunter2" not in str(refusal.value)
    assert (folder / "result.json").read_text() == before


@pytest.mark.parametrize("uri", [SECRET_URI, "mysql://db.invalid/runs?password=hunter2"])
def test_a_password_is_refused_in_the_config(uri):
    with pytest.raises(SeqexpError, match="MLFLOW_TRACKING_URI") as refusal:
        harness.experiment("ptb", "logger=mlflow", f"logger.tracking_uri='{uri}'")
    assert "hunter2" not in str(refusal.value)


def test_a_stored_tracking_uri_needs_trust(folder, cli, monkeypatch):
    train(None, folder, "trainer.max_steps=1")
    directory, uri = RunDirectory(folder), "sqlite:///theirs.db"
    logger = {"_target_": "seqexp.loggers.trackers.MLflow", "tracking_uri": uri}
    directory.write_config(config := directory.read_config() | {"logger": logger})
    refused = cli(f"resume={folder}")
    assert refused.code == 1
    assert f"would log to {uri}" in refused.err
    assert cli(f"resume={folder}", "logger=null").code == 0
    refuse_stored_uri(folder, config, [f"logger.tracking_uri={uri}"])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    refuse_stored_uri(folder, config, [])
