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
from types import SimpleNamespace

import pytest

from seqexp import SeqexpError
from seqexp.config.saved import refuse_stored_uri
from seqexp.loggers import tracker
from seqexp.loggers.mlflow import MLflow
from seqexp.loggers.wandb import Wandb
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
    native: object = None
    """As the library has it."""

    def steps(self, name):
        return [step for step, _ in self.history[name]]


class WandbStore:
    name, kind = "wandb", Wandb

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
            record.native, record.status = start, "running"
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

    def delete(self):
        for folder in list(self.root.rglob("offline-run-*")):
            shutil.rmtree(folder)


class MLflowStore:
    name, kind = "mlflow", MLflow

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
        record.native = stored
        return record

    def sender(self):
        return self.mlflow.MlflowClient, "log_batch"

    def delete(self):
        for record in self.records():
            self.client.delete_run(record.native.info.run_id)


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


def assert_complete(record, folder, after=0):
    """The record holds each line of metrics.jsonl after that step once, and the result."""
    directory = RunDirectory(folder)
    lines, result = directory.read_lines(directory.metrics), directory.read_json(directory.result)
    lines = [line for line in lines if line["step"] > after]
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
    original = Trainer._update

    def acting(self, run):
        if self.progress.steps == step:
            action()
        return original(self, run)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_update", acting)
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


def test_a_run_that_starts_again_from_nothing_gets_a_new_record(store, folder):
    with at_step(3, fail), pytest.raises(OSError, match="No answer"):
        train(store, folder)
    train(store, folder, "seed=1")
    failed, finished = store.records()
    assert (failed.status, failed.config["seed"], finished.config["seed"]) == ("failed", "0", "1")
    assert_complete(finished, folder)


def test_a_moved_run_keeps_its_record(store, folder, tmp_path):
    train(store, folder, "trainer.max_steps=2")
    moved = folder.rename(tmp_path / "moved")
    train(store, moved, "trainer.max_steps=3")
    (record,) = store.records()
    assert_complete(record, moved)


def test_a_tracker_that_joins_later_gets_the_later_steps(store, folder):
    train(None, folder, "trainer.max_steps=3")
    train(store, folder, "trainer.max_steps=5")
    (record,) = store.records()
    assert_complete(record, folder, after=3)


@pytest.mark.parametrize(
    ("pause", "steps", "warnings"), [(60, [2], 1), (-1, [2, 10, 12], 4)], ids=["paused", "retried"]
)
def test_an_outage_costs_metrics_and_not_the_training(
    store, folder, monkeypatch, caplog, pause, steps, warnings
):
    monkeypatch.setattr(tracker, "_SHORTEST_PAUSE", pause)
    monkeypatch.setattr(tracker, "time", SimpleNamespace(monotonic=lambda: 0.0))
    with (
        monkeypatch.context() as outage,
        at_step(3, lambda: outage.setattr(*store.sender(), fail)),
        at_step(9, outage.undo),
    ):
        result = train(store, folder)
    (record,) = store.records()
    assert (result["status"], record.status) == ("finished", "finished")
    assert record.steps("train/loss") == steps
    assert record.summary["test/loss"] == result["test"]["loss"]
    assert caplog.text.count("Training goes on") == warnings
    assert "hunter2" not in caplog.text


def test_an_outage_that_lasts_to_the_end_does_not_fail_the_run(store, folder, monkeypatch, caplog):
    with monkeypatch.context() as outage, at_step(3, lambda: outage.setattr(*store.sender(), fail)):
        assert train(store, folder)["status"] == "finished"
    assert "did not get the result" in caplog.text
    assert store.records()[0].steps("train/loss") == [2]


def test_a_record_that_is_deleted_during_the_run_does_not_stop_it(store, folder):
    with at_step(3, store.delete):
        assert train(store, folder)["status"] == "finished"


def test_a_record_that_was_deleted_before_a_resume_is_replaced(store, folder):
    train(store, folder, "trainer.max_steps=1")
    store.delete()
    train(store, folder, "trainer.max_steps=2")
    (record,) = store.records()
    assert_complete(record, folder, after=1)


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
    assert "Training goes on" not in caplog.text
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
    assert [first.native[name] for name in fields] == ["p", "e", "n", "g", ["a", "b"]]
    assert [second.native[name] for name in fields] == ["P", "E", "N", "G", ["A"]]
    assert_complete(second, folder, after=1)


@pytest.mark.slow
def test_a_disabled_wandb_leaves_the_record_to_be_continued(wandb, folder):
    train(wandb, folder, "trainer.max_steps=1")
    train(wandb, folder, "trainer.max_steps=2", "logger.mode=disabled")
    train(wandb, folder, "trainer.max_steps=3")
    (record,) = wandb.records()
    assert record.steps("train/loss") == [1, 3]


@pytest.mark.slow
def test_an_id_that_wandb_refuses_is_replaced(wandb, folder, monkeypatch):
    """Its server refuses the id of a deleted run, which the offline store cannot do."""
    train(wandb, folder, "trainer.max_steps=1")
    deleted, init = wandb.records()[0].native["run_id"], wandb.wandb.init

    def refusing(**arguments):
        if arguments["id"] == deleted:
            raise wandb.wandb.errors.CommError("run was previously created and deleted")
        return init(**arguments)

    monkeypatch.setattr(wandb.wandb, "init", refusing)
    train(wandb, folder, "trainer.max_steps=2")
    assert_complete(wandb.records()[1], folder, after=1)


@pytest.mark.slow
def test_mlflows_keys_win_over_its_variables(mlflow, folder, monkeypatch):
    train(mlflow, folder, "trainer.max_steps=1")
    uri = os.environ["MLFLOW_TRACKING_URI"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "unknown-scheme://")
    keys = [f"tracking_uri={uri}", "experiment=E", "run_name=N", "group=G", "tags={stage:1}"]
    train(mlflow, folder, "trainer.max_steps=2", *(f"logger.{key}" for key in keys))
    (record,) = mlflow.records("E")
    assert (record.name, record.group, record.native.data.tags["stage"]) == ("N", "G", "1")
    assert_complete(record, folder, after=1)


@pytest.mark.slow
def test_mlflow_follows_a_key_back_to_its_first_value(mlflow, folder):
    for steps, every in [(1, 2), (2, 3), (3, 2)]:
        train(mlflow, folder, f"trainer.max_steps={steps}", f"trainer.log_every={every}")
    (record,) = mlflow.records()
    assert record.native.data.params["trainer.max_steps"] == "1"
    assert (record.config["trainer.max_steps"], record.config["trainer.log_every"]) == ("3", "2")


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["experiment", "store"])
def test_a_resume_goes_on_without_a_tracker_that_is_gone(mlflow, folder, monkeypatch, caplog, loss):
    train(mlflow, folder, "trainer.max_steps=1")
    before = (folder / "trackers.json").read_text()
    if loss == "experiment":
        mlflow.client.delete_experiment(mlflow.records()[0].native.info.experiment_id)
    else:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "unknown-scheme://me:hunter2@store")
    assert train(mlflow, folder, "trainer.max_steps=2")["steps"] == 2
    assert "Training goes on without it" in caplog.text
    assert "hunter2" not in caplog.text
    assert (folder / "trackers.json").read_text() == before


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
    logger = {"_target_": "seqexp.loggers.mlflow.MLflow", "tracking_uri": uri}
    directory.write_config(config := directory.read_config() | {"logger": logger})
    refused = cli(f"resume={folder}")
    assert refused.code == 1
    assert f"would log to {uri}" in refused.err
    assert cli(f"resume={folder}", "logger=null").code == 0
    refuse_stored_uri(folder, config, [f"logger.tracking_uri={uri}"])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    refuse_stored_uri(folder, config, [])
