import json
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.io import savemat
from scipy.sparse import csc_array

import seqexp
from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.targets import LabelOptions, LabelSet
from seqexp.metrics.definitions import summarise
from seqexp.tasks.heads import label_sets
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate
from seqexp.training.run import run
from tests import harness

SETS = [["cat", "dog"], ["dog"], [], ["sea lion", "cat"]]


def built(dataset, *overrides):
    experiment = harness.experiment(dataset, *overrides)
    data = prepare(experiment.reader)
    return experiment.build_task(data.codec), data, experiment.strategy


@pytest.mark.parametrize("dataset", ["pairs", "documents", "table"])
@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("csv", "|".join),
        ("csv", "; ".join),
        ("csv", ",".join),
        ("csv", str),
        ("csv", lambda labels: str(np.array(labels))),
        ("jsonl", list),
        ("parquet", list),
    ],
    ids=["bars", "semicolons", "commas", "pandas", "numpy", "json", "parquet"],
)
def test_sets_as_people_save_them(tmp_path, dataset, name, spell):
    if dataset == "table" and name != "csv":
        pytest.skip("a long table's cells are no lists")
    table = pd.DataFrame(
        {"id": list("abcd"), "text": list("wxyy"), "label": list(map(spell, SETS))}
    )
    table["time"] = 1
    for path in (tmp_path / f"{split}.{name}" for split in ("train", "dev", "test")):
        if name == "parquet":
            pytest.importorskip("pyarrow")
            table.to_parquet(path)
        else:
            table.to_csv(path, index=False) if name == "csv" else table.to_json(
                path, orient="records", lines=True
            )
    _, data, _ = built(dataset, "task=multilabel", f"dataset.root={tmp_path}")
    assert data.codec.label_target.classes == ["cat", "dog", "sea lion"]
    expected = [[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 0, 1]]
    assert data.splits["test"].sequences["label_set"].tolist() == expected
    assert data.splits["test"].sequences["has_set"].all()


def test_metrics_agree_with_scikit_learn():
    metrics, random = pytest.importorskip("sklearn.metrics"), np.random.default_rng(0)
    task, data, _ = built("arrays", "task=multilabel", *harness.labels_for("arrays", "multilabel"))
    corpus = data.splits["train"]
    true = corpus.sequences["label_set"]
    p = (random.random(true.shape) + 0.4 * true) / 1.4
    outputs = task.objective.outputs(corpus, {"loss": np.zeros(len(p)), "probabilities": p})
    assert summarise(
        task.objective.metrics, outputs | {"targets": task.objective.targets(corpus)}
    ) == pytest.approx(
        {
            "loss": 0,
            "targets": len(p),
            "micro_f1": metrics.f1_score(true, p > 0.5, average="micro"),
            "macro_f1": metrics.f1_score(true, p > 0.5, average="macro"),
            "exact_match": metrics.accuracy_score(true, p > 0.5),
            "auroc": metrics.roc_auc_score(true, p),
            "auprc": metrics.average_precision_score(true, p),
        }
    )


def test_too_many_probabilities_are_scored_but_not_written(monkeypatch):
    task, data, _ = built("arrays", "task=multilabel", *harness.labels_for("arrays", "multilabel"))
    corpus = data.splits["train"]
    p = np.random.default_rng(0).random(corpus.sequences["label_set"].shape)
    columns = []
    for limit in (p.size, p.size - 1):
        monkeypatch.setattr(label_sets, "MOST_WRITTEN", limit)
        columns.append(
            task.objective.outputs(corpus, {"loss": np.zeros(len(p)), "probabilities": p}).keys()
        )
    assert columns[0] - columns[1] == {"probabilities"}


def rolls(count, seed):
    """Two notes that climb a scale of five. A sixth key is never played."""
    random = np.random.default_rng(seed)
    for start, length in zip(
        random.integers(5, size=count), random.integers(3, 9, count), strict=True
    ):
        steps = start + np.arange(length)
        yield (np.eye(6)[steps % 5] + np.eye(6)[(steps + 2) % 5]).astype(np.uint8)


def cells(arrays):
    row = np.empty((1, len(arrays)), object)
    for position, array in enumerate(arrays):
        row[0, position] = array
    return row


@pytest.fixture
def music(tmp_path):
    splits = {"train": list(rolls(30, 0)), "valid": list(rolls(5, 1)), "test": list(rolls(6, 2))}
    savemat(tmp_path / "music.mat", {f"{name}data": cells(split) for name, split in splits.items()})
    return splits, ("task=next_multilabel", f"dataset.root={tmp_path / 'music.mat'}")


def test_the_loss_is_summed_over_all_keys_and_leaves_out_first_frames(music):
    task, data, strategy = built("arrays", *music[1])
    with torch.no_grad():
        task.head.output.weight.zero_(), task.head.output.bias.fill_(-1)
    summary = evaluate(task, data.splits["test"], data.codec, strategy, Machine()).summary
    assert summary["targets"] == sum(len(roll) - 1 for roll in music[0]["test"])
    assert summary["loss"] == pytest.approx(2 * np.log1p(np.e) + 4 * np.log1p(1 / np.e))


def test_matlab_sparse_cells_and_npz_give_the_same_rolls(music, tmp_path):
    splits, overrides = music
    (tmp_path / "npz").mkdir()
    for name, split in splits.items():
        np.savez(
            tmp_path / "npz" / name, values=np.vstack(split) > 0, lengths=list(map(len, split))
        )
    sparse = {name: cells([csc_array(1.0 * r) for r in split]).T for name, split in splits.items()}
    savemat(tmp_path / "sparse.mat", sparse)
    expected = built("arrays", *overrides)[1].splits
    for root in ("npz", "sparse.mat"):
        found = built("arrays", overrides[0], f"dataset.root={tmp_path / root}")[1].splits
        for name in splits:
            np.testing.assert_equal(found[name].tokens, expected[name].tokens)


def test_it_learns_a_tune_and_continues_it(music, cli, tmp_path):
    settings = ["optim.lr=0.05", "model.dropout=0", "model.num_layers=1", "trainer.epochs=12"]
    result = run(harness.experiment("arrays", *music[1], *settings), tmp_path / "run")
    assert result["test"]["exact_match"] == 1
    assert result["test"]["loss"] < result["baseline"]["loss"] / 2
    roll = music[0]["test"][0]
    np.save("start.npy", roll[:-1])
    expected = list(map(str, np.flatnonzero(roll[-1])))
    assert json.loads(cli("predict", "run", "start.npy").out)["prediction"] == expected
    assert seqexp.load("run").predict([roll[:-1]])[0]["prediction"] == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"x": cells([np.eye(3) * 64] * 4)}, r"value 64.*roll > 0"),
        ({"a": cells([np.eye(3)] * 4), "b": cells([np.eye(3)])}, r"dataset\.names\.values"),
        ({"x": cells([np.eye(n) for n in range(2, 8)])}, "both their rows and their columns"),
    ],
)
def test_what_is_no_roll_is_refused(tmp_path, variables, message):
    savemat(tmp_path / "x.mat", variables)
    with pytest.raises(SeqexpError, match=message):
        built("arrays", "task=next_multilabel", f"dataset.root={tmp_path / 'x.mat'}")


def test_the_chorales_have_their_published_sizes(real_data):
    root = real_data / "music" / "JSB_Chorales.mat"
    data = built("arrays", "task=next_multilabel", f"dataset.root={root}")[1]
    assert [(len(c), c.size) for c in data.splits.values()] == [
        (229, 13807),
        (76, 4602),
        (77, 4725),
    ]


@pytest.mark.parametrize(
    ("written", "classes"),
    [
        (["[1, 0, 0]", "[0, 1, 1]"], "0 1 2"),
        (["1,0,0", "0,0,1"], "0 2"),
        (["[1, 0]"], "0"),
        (["[ True False False]", "[false, false, true]", ""], "0 2"),
        (["""['a' "it's" 'b']""", '["\\ud83d\\ude00"]'], "a b it's \U0001f600"),
        (["[0 3]", "[1]"], "0 1 3"),
        (["[cat, dog]", "[dog]"], "cat dog"),
        (["{'cat', 'dog'}", "('dog',)", "set()"], "cat dog"),
        (["[np.str_('cat'), np.str_('dog')]"], "cat dog"),
        (["['cat', 7]", '["dog", null]', "[None, 7]", "[nan]"], "7 cat dog"),
        (["['a', 1e-3]", "[np.float64(nan), np.int64(-1), 'a']"], "-1 1e-3 a"),
        (['[\r\n\t"cat",\r\n\t"dog"\r\n]', "['dog', <NA>]"], "cat dog"),
        (["[2020-01, None]", "[2020-01]", "[NaN1]"], "2020-01 NaN1 None"),
        (["(None)", "(None,)"], "(None)"),
        (["(a)|(b)", "(c)"], "(a) (b) (c)"),
        (["250.1|042", "250.10|42", "42.0"], "42 250.1 042 250.10"),
    ],
    ids=str,
)
def test_other_ways_to_write_a_set(written, classes):
    records = [seqexp.Record(str(n), "", label=cell) for n, cell in enumerate(written)]
    assert LabelSet.fit(records, LabelOptions(), Counter()).classes == classes.split()


def test_fine_tuning_keeps_the_head_and_takes_the_new_files_separator(tmp_path, caplog):
    for name, labels in {"one": ["cat", "dog"], "two": ["cat;dog", "dog"]}.items():
        rows = "".join(f"w{n},{labels[n % 2]}\n" for n in range(20))
        (tmp_path / f"{name}.csv").write_text("text,label\n" + rows)
        start = [f"init_from={tmp_path / 'one'}"] * (name == "two")
        settings = ["task=multilabel", f"dataset.root={tmp_path / name}.csv", *start]
        run(harness.experiment("pairs", *settings), tmp_path / name)
    assert "unseen" not in caplog.text
    assert re.search(r"Starting from the weights of \S+one\.", caplog.text)
