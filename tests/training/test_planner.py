"""`dataset.weights`: the shares, the coverage, and each source's loss."""

import logging
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from seqexp import SeqexpError, load
from seqexp.batching.collate import collate
from seqexp.data.cache import prepare
from seqexp.data.origins import sources_of
from seqexp.runs.directory import RunDirectory
from seqexp.training.device import Machine
from seqexp.training.planner import make_planner
from seqexp.training.run import run
from seqexp.training.steps import make_step
from tests import harness
from tests.contracts.test_reproducibility import history

pytestmark = pytest.mark.usefixtures("without_pictures")

each_strategy = pytest.mark.parametrize("strategy", harness.options("batching"))


@cache
def _texts():
    random, root = np.random.default_rng(0), harness.SCRATCH / "two_texts"
    for split, counts in {"train": (32, 8), "valid": (4, 4), "test": (3, 3)}.items():
        (root / split).mkdir(parents=True)
        for name, letters, count in zip(["news", "code"], ["abcd", "xy"], counts, strict=True):
            lines = (random.choice([*letters], random.integers(4, 9)) for _ in range(count))
            (root / split / f"{name}.txt").write_text("".join("".join(x) + "\n" for x in lines))
    return root


def two_texts(weights="{news:1,code:3}"):
    return "text", f"dataset.root={_texts()}", f"dataset.weights={weights}"


def planner_of(experiment, data):
    objective = experiment.build_task(data.codec).objective
    return make_planner(experiment.strategy, experiment.seed, experiment.weights, data, objective)


@each_strategy
def test_the_shares_hold_and_a_source_is_used_up_before_any_repeat(strategy):
    experiment = harness.experiment(*two_texts(), f"batching={strategy}")
    data = prepare(experiment.reader)
    train = data.splits["train"]
    planner = planner_of(experiment, data)
    is_news = np.repeat(["news" in name for name in train.all_texts("id")], train.lengths)
    seen = np.zeros(train.size, int)
    for epoch in range(8):
        corpus, plan = planner.plan(epoch)
        assert plan.tokens.tolist() == [rows.lengths.sum() for rows in plan]
        for tokens in (rows.by_token() for rows in plan):
            np.add.at(seen, corpus.offsets[tokens.sequence] + tokens.start, 1)
        for members, share in [(is_news, 0.25), (~is_news, 0.75)]:
            assert np.ptp(seen[members]) <= 1
            assert -1 < seen[members].sum() - share * train.size * (epoch + 1) < train.lengths.max()
    assert seen.min() == 2


@each_strategy
def test_each_sources_loss_is_reported_and_validation_is_not_resampled(strategy, tmp_path, caplog):
    case = *two_texts(), f"batching={strategy}", "trainer.epochs=6", "optim.lr=0.05"
    case += ("trainer.log_every=1000",)
    with caplog.at_level(logging.INFO):
        result = run(harness.experiment(*case), tmp_path)
    assert "passes an epoch" in caplog.text
    for line in (line for line in history(tmp_path) if line["split"] == "train"):
        parts = [line[f"share/{name}"] * line[f"loss/{name}"] for name in ("news", "code")]
        assert sum(parts) == pytest.approx(line["loss"])
        assert line["share/code"] == pytest.approx(0.75, abs=0.03)
    code, news = (result["sources"][name]["valid_loss"] for name in ("code", "news"))
    assert code < result["valid"]["loss"] < news
    assert result["valid"]["targets"] == result["splits"]["valid"]["tokens"]
    assert load(tmp_path).result["sources"] == result["sources"]


def test_a_solved_head_refuses_weights(tmp_path):
    experiment = harness.experiment("arrays", "model=rocket", "dataset.weights={all:1}")
    with pytest.raises(SeqexpError, match="A solved head takes each sequence once"):
        run(experiment, tmp_path)


def first_epoch(*case):
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec).train()
    return make_step(task, *planner_of(experiment, data).plan(0), Machine())


def test_each_copy_has_its_own_noise_whatever_the_strategy():
    losses = []
    for strategy in ("padded", "packed"):
        step = first_epoch(*two_texts(), f"batching={strategy}")
        parts = [step.backward(rows) for rows in step.parts()]
        sequences, values = zip(*((each.sequences, each.values) for each in parts), strict=True)
        losses.append(np.bincount(np.concatenate(sequences), np.concatenate(values)))
    assert len(set(step.corpus.indices)) < len(step.corpus) == len(set(losses[0]))
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_a_steps_gradient_is_a_mean_over_the_targets_that_were_drawn(tmp_path):
    for split, number in [("train", 0), ("valid", 100), ("test", 200)]:
        (tmp_path / split).mkdir()
        for name, count in {"brief": 0, "long": 9}.items():
            rows = (f"{'Go on. ' * count}W{number + row}.,{row % 2}\n" for row in range(12))
            (tmp_path / split / f"{name}.csv").write_text("text,label\n" + "".join(rows))
    case = "documents", f"dataset.root={tmp_path}", "batching=padded"
    step = first_epoch(*case, "dataset.min_count=1", "dataset.weights={brief:1,long:0}")
    assert step.plan.rows.sum() > 2 * len(step.corpus.whole)
    assert step.weight * step.plan.rows.mean() == pytest.approx(1)


def test_a_treebank_is_known_by_its_file_whatever_its_sentences_ids(tmp_path):
    for name in ("train/old", "train/new", "dev/old", "test/old"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        rest = "\t_\tNOUN" + "\t_" * 6
        sentences = (f"# sent_id = {name[1]}{name[-1]}{n}\n1\t{name}{n}{rest}\n\n" for n in "12")
        (tmp_path / f"{name}.conllu").write_text("".join(sentences))
    data = prepare(harness.experiment("tagged", f"dataset.root={tmp_path}").reader)
    assert sources_of(data, "train", ["new", "old"]).tolist() == [0, 0, 1, 1]


def test_arrays_are_known_by_their_file_whatever_their_ids(tmp_path):
    for number, name in enumerate(["train/old", "train/new", "valid/old", "test/old"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        ids = 2 * number + np.arange(2)
        values = ids[:, None, None] + np.arange(5.0)[:, None]
        np.savez(tmp_path / name, values=values, labels=[0, 1], ids=ids)
    data = prepare(harness.experiment("arrays", f"dataset.root={tmp_path}").reader)
    assert sources_of(data, "train", ["new", "old"]).tolist() == [0, 0, 1, 1]


def in_two_files(dataset, folder):
    """The sample's one table as two, whose ids say nothing of the files."""
    sample = harness.SCRATCH / "samples" / dataset
    harness.sample(dataset)
    table = pd.read_csv(next(sample.glob("*.csv")), dtype=str)
    key = "path" if dataset == "speech" else "id"
    if dataset == "speech":
        table["id"], table["path"] = table.index, str(sample) + "/" + table["path"]
    is_first = table[key].isin(table[key].unique()[::3])
    names = (
        ["train/few.csv", "train/many.csv"]
        if dataset != "speech"
        else ["train-few.csv", "train-many.csv"]
    )
    for name, rows in zip(names, [is_first, ~is_first], strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        table[rows].to_csv(folder / name, index=False)
    return (dataset, f"dataset.root={folder}"), set(table["id"][is_first].astype(str))


@pytest.mark.parametrize("dataset", ["table", "events", "speech"])
def test_a_sequence_is_known_by_its_file_whatever_its_id(dataset, tmp_path):
    case, few = in_two_files(dataset, tmp_path)
    data = prepare(
        harness.experiment(
            *case, "dataset.max_length=9" if dataset != "speech" else "seed=0"
        ).reader
    )
    for split in ("train", "valid"):
        expected = [int(name not in few) for name in data.splits[split].all_texts("id")]
        assert sources_of(data, split, ["few", "many"]).tolist() == expected


def test_a_drawn_sequence_keeps_its_frames_and_its_transcript(tmp_path):
    case, _ = in_two_files("speech", tmp_path)
    step = first_epoch(*case, "batching=padded", "dataset.weights={few:3,many:1}")
    for rows in step.plan:
        same = replace(rows, sequence=step.corpus.indices[rows.sequence])
        drawn, original = collate(step.corpus, rows), collate(step.corpus.whole, same)
        torch.testing.assert_close(drawn.fields, original.fields, rtol=0, atol=0)


@pytest.mark.parametrize("task", ["classification", "tagging", "masked"])
def test_with_one_source_its_loss_is_the_loss_under_windows(task, tmp_path):
    case, _ = in_two_files("table", tmp_path / "data")
    keys = harness.cases().get(f"table-{task}", ("table", "model=lstm"))[1:]
    keys = [key for key in keys if "cutoffs" not in key]
    keys += ["dataset.weights={few:1,many:0}", "batching=stateful", "trainer.baselines=false"]
    run(harness.experiment(*case, *keys, "trainer.log_every=5"), tmp_path / "run")
    lines = RunDirectory(tmp_path / "run").read_lines(tmp_path / "run" / "metrics.jsonl")
    lines = [line for line in lines if line["split"] == "train"]
    assert lines
    for line in lines:
        assert line["loss/few"] == pytest.approx(line["loss"])
        assert (line["share/many"], line.get("loss/many")) == (0, None)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("{news:1}", "no source for train/code.txt"),
        ("{news:1,code:1,wiki:1}", "names wiki, which no training sequence"),
        ("{news:1,train:1}", "fits news and train"),
        ("{news:0,code:0}", "a weight above 0"),
        ("{news:-1,code:2}", "greater than or equal to 0"),
        ("{news:1000,code:1}", "gives code 1 tokens in the whole run"),
    ],
)
def test_weights_that_cannot_be_kept_are_refused(weights, message, tmp_path):
    with pytest.raises(SeqexpError, match=message):
        run(harness.experiment(*two_texts(weights)), tmp_path)
