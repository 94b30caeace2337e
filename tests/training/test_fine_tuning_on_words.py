"""`init_from` between text, documents, pairs and tagged sentences."""

import json
from pathlib import Path

import pytest

from seqexp import SeqexpError
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.run import run
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")

SHARED = ["model=lstm", "task.embedding_size=8", "trainer.max_steps=1", "trainer.baselines=false"]
STILL = ["optim.lr=1e-30", "optim.weight_decay=0", "seed=5"]
TAGGED = ["tagged", "encoder=words"]
PAIRS = ["pairs", "task=classification"]
TEXT = ["text", "dataset.unit=word", "dataset.min_count=1"]


def train(folder, dataset, *overrides):
    run(harness.experiment(dataset, *SHARED, *overrides), Path(folder))
    return Checkpoints(Path(folder)).load_best()


def word_level(checkpoint):
    """Each word's vector, and the weights of the backbone that reads them."""
    weights = checkpoint["weights"]
    inner = "encoder.sentences.embedding.weight" in weights
    table = weights["encoder.sentences.embedding.weight" if inner else "encoder.embedding.weight"]
    prefix = "encoder.sentences.backbone." if inner else "backbone."
    backbone = [value.tolist() for name, value in weights.items() if name.startswith(prefix)]
    return dict(zip(checkpoint["codec"]["symbols"], table.tolist(), strict=True)), backbone


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    (folder / "a.txt").write_text("".join(f"Ann saw The zebra ab c {n}\n" for n in range(30)))
    train(folder / "run", *TEXT, f"dataset.root={folder / 'a.txt'}")
    return folder / "run"


@pytest.mark.parametrize("case", [TAGGED, PAIRS, ["documents"]], ids=lambda case: case[0])
def test_a_language_model_gives_its_vectors_and_backbone(lm, case, tmp_path, cli):
    new = train(tmp_path / "new", *case, *STILL, f"init_from={lm}")
    (before, old_backbone), (after, backbone) = map(word_level, (Checkpoints(lm).load_best(), new))
    assert backbone == old_backbone
    assert after["zebra"] == before["zebra"], "a word that only pretraining had is kept"
    assert after["Ann" if case is PAIRS else "ann"] == before["Ann"]
    own = train(tmp_path / "own", *case, *STILL)["codec"]["symbols"]
    assert set(own) <= set(after)
    new_words = {word.lower() for word in own} - {word.lower() for word in before}
    assert new_words
    assert not any(after[word] in before.values() for word in new_words)
    result = json.loads((tmp_path / "new" / "result.json").read_text())
    assert json.loads(cli("evaluate", tmp_path / "new").out)["loss"] == pytest.approx(
        result["test"]["loss"]
    )


def test_documents_give_their_word_level(tmp_path):
    before, old_backbone = word_level(train(tmp_path / "old", "documents"))
    new = train(tmp_path / "new", *TAGGED, *STILL, f"init_from={tmp_path / 'old'}")
    after, backbone = word_level(new)
    assert backbone == old_backbone
    assert before.items() <= after.items()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (["tagged"], r"task\.embedding_size=8\. .* set encoder=words"),
        ([*TAGGED, "task.embedding_size=9"], r"do not fit.*task\.embedding_size=8"),
        ([*TAGGED, "model.num_layers=1"], r"do not fit.*model\.num_layers=2"),
        (["tagged", "encoder=characters"], "absent here"),
        ([*PAIRS, "dataset.unit=char"], "reads text by word, and this data is read by char"),
    ],
)
def test_refusals(lm, case, message, tmp_path):
    with pytest.raises(SeqexpError, match=message):
        train(tmp_path, *case, f"init_from={lm}")


def write_rows(path, numbers):
    rows = ({"text": f"w{n} w{n % 7} w{n % 5}", "label": "ab"[n % 2]} for n in numbers)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_a_test_that_another_reader_trained_on_is_refused(tmp_path):
    (tmp_path / "data").mkdir()
    write_rows(tmp_path / "data" / "train.jsonl", range(60))
    root = f"dataset.root={tmp_path / 'data'}"
    train(tmp_path / "old", *TEXT, root)
    tuning = *PAIRS, root, f"init_from={tmp_path / 'old'}"
    with pytest.raises(SeqexpError, match="divided these files in another way, under dataset=text"):
        train(tmp_path / "new", *tuning)
    train(tmp_path / "anyway", *tuning, "dataset.allow_repeats=true")

    write_rows(tmp_path / "data" / "test.jsonl", range(60, 70))
    train(tmp_path / "apart", *TEXT, root)
    train(tmp_path / "sound", *PAIRS, root, f"init_from={tmp_path / 'apart'}")


def test_folds_that_another_task_made_are_refused(tmp_path):
    """Folds are stratified by the labels, which one task has and the other may not."""
    rows = (f"w{n} w{n % 7},{n % 2},{n // 20}\n" for n in range(60))
    (tmp_path / "a.csv").write_text("text,one,other\n" + "".join(rows))
    fold = *PAIRS, f"dataset.root={tmp_path / 'a.csv'}", "dataset.folds=3", "dataset.fold=1"
    train(tmp_path / "old", *fold, "dataset.columns.target=one")
    start = f"init_from={tmp_path / 'old'}"
    train(tmp_path / "same", *fold, "dataset.columns.target=one", start)
    with pytest.raises(SeqexpError, match="divided these files in another way"):
        train(tmp_path / "new", *fold, "dataset.columns.target=other", start)


def test_folds_of_rows_that_one_task_merges_are_refused(tmp_path):
    """Under seq2seq, rows with one source are one record with several references."""
    rows = (f"w{n % 40} w{n % 5},t{n}\n" for n in range(60))
    (tmp_path / "a.csv").write_text("source,target\n" + "".join(rows))
    fold = "pairs", f"dataset.root={tmp_path / 'a.csv'}", "dataset.folds=3", "dataset.fold=1"
    train(tmp_path / "old", *fold, "task=masked")
    with pytest.raises(SeqexpError, match="divided these files in another way"):
        train(tmp_path / "new", *fold, f"init_from={tmp_path / 'old'}")


@pytest.mark.slow
def test_the_built_in_documents_share_addresses_with_the_built_in_text(tmp_path):
    train(tmp_path / "old", *TEXT, "dataset.root=null")
    start = "dataset.root=null", f"init_from={tmp_path / 'old'}"
    train(tmp_path / "tagged", *TAGGED, *start)
    with pytest.raises(SeqexpError, match="has addresses that this run tests on"):
        train(tmp_path / "new", "documents", *start)
