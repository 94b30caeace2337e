import csv
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from sklearn import metrics

from seqexp.readers import Arrays
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")


def sheet(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_folds_alone_are_a_sweep_that_resumes_and_is_pooled(cli):
    rows = [
        f"s{s},p{s // 2},{t},{s * 7 % 48 / 9 + t:.2f},{s % 3 == 0}"
        for s in range(48)
        for t in range(2)
    ]
    Path("a,b.csv").write_text("\n".join(["id,patient,time,x,label", *rows]))
    data = "dataset=table", "dataset.columns.group=patient", "dataset.folds=3"
    command = *data, "model.hidden_size=4", "trainer.epochs=1"
    one = "-m", "dataset.root='a,b.csv'", "dataset.fold=2", "hydra.sweep.dir=cv"
    assert cli(*command, *one).code == 0
    code, out, err = cli(*command, "dataset.root=a,b.csv", "hydra.run.dir=cv")
    assert (code, err.count("done already")) == (0, 1), err
    assert "95% over patients" in out
    (log,) = Path("cv").glob("*fold3*/train.log")
    assert "The test split is fold 3 of 3, with 8 of the 24 patients" in log.read_text()

    files = Path("cv").glob("*/test_outputs.jsonl")
    lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert sorted(int(line["id"][1:]) for line in lines) == list(range(48))
    assert all(line["group"] == f"p{int(line['id'][1:]) // 2}" for line in lines)
    true = [line["reference"] == line["positive"] for line in lines]
    p = [line["probabilities"][line["positive"]] for line in lines]
    (arm,) = sheet("cv/report/arms.csv")
    assert [float(arm[f"test_{name}"]) for name in ("auroc", "auprc", "brier")] == pytest.approx(
        [
            metrics.roc_auc_score(true, p),
            metrics.average_precision_score(true, p),
            metrics.brier_score_loss(true, p),
        ]
    )


@pytest.mark.slow
def test_folds_in_a_config_file_are_a_sweep_too(cli):
    Path("own/experiment").mkdir(parents=True)
    Path("own/experiment/cv.yaml").write_text("# @package _global_\ndataset: {folds: 2}\n")
    command = harness.arguments("arrays", "trainer.epochs=1", "experiment=cv", "hydra.run.dir=cv")
    assert cli(*command, "--config-dir", "own").code == 0
    command = [word.replace("hydra.run.", "hydra.sweep.") for word in command]
    assert cli("-m", *command, "seed=0,1", "--config-dir", "own").code == 0
    runs = [(run["seed"], run["fold"]) for run in sheet("cv/report/runs.csv")]
    assert runs == [("0", "1"), ("0", "2"), ("1", "1"), ("1", "2")]
    assert [arm["seeds"] for arm in sheet("cv/report/arms.csv")] == ["2"]


@dataclass(kw_only=True)
class OwnFolds(Arrays):
    folds: int = 10


def test_a_readers_own_folds_key_starts_no_sweep(cli):
    reader = f"dataset._target_={__name__}.OwnFolds"
    command = harness.arguments("arrays", reader, "trainer.max_steps=1")
    for folder, given in [("given", ["dataset.folds=3"]), ("default", [])]:
        code, _, err = cli(*command, *given, f"hydra.run.dir={folder}")
        assert (code, Path(folder, "result.json").exists()) == (0, True), err

    assert cli("-m", *command, "dataset.folds=3", "hydra.sweep.dir=sweep").code == 0
    (job,) = Path("sweep").glob("arrays-*")
    assert "fold" not in job.name
