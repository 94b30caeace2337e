import json

import numpy as np
import pytest

from seqexp.metrics.definitions import summarise
from seqexp.tasks.heads.spans import marks_spans, span_counts, spans, stray_tags
from seqexp.training.run import run
from tests import harness


def test_an_inside_tag_may_begin_a_span():
    tags = ["I-A", "I-A", "B-A", "I-B", "O", "S-A", "B-A", "E-A", "E-A"]
    expected = [("A", 0, 2), ("A", 2, 3), ("B", 3, 4), ("A", 5, 6), ("A", 6, 8), ("A", 8, 9)]
    assert list(spans(tags)) == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("O B-PER I-PER", True),
        ("B I O", True),
        ("B-x-y", True),
        ("O NOUN", False),
        ("B S", False),
        ("B M E S", True),
        ("S E I", False),
    ],
)
def test_which_tags_mark_spans(tags, expected):
    assert marks_spans(tags.split()) == expected


@pytest.mark.parametrize("prefixes", ["BI", "I", "IE", "BIES"])
@pytest.mark.parametrize("types", [["-PER", "-LOC", "-creative-work"], [""]], ids=len)
def test_span_f1_equals_seqevals(prefixes, types):
    seqeval, random = pytest.importorskip("seqeval.metrics"), np.random.default_rng(0)
    tags = ["O", *(prefix + kind for prefix in prefixes for kind in types)]
    lengths = random.integers(1, 9, 300)
    true, predicted = ([random.choice(tags, n).tolist() for n in lengths] for _ in range(2))
    ours = summarise(["span_f1"], span_counts(true, predicted))["span_f1"]
    assert ours == pytest.approx(seqeval.f1_score(true, predicted), abs=1e-12)


def test_a_runs_span_f1_is_seqevals_even_with_tags_that_training_lacks(tmp_path):
    seqeval = pytest.importorskip("seqeval.metrics")
    for split, last in {"train": "O", "dev": "O", "test": "I-PER"}.items():
        text = f"Ann B-PER\nran {last}\n\nBo B-PER\nsat O\n\n" * 4
        (tmp_path / f"{split}.txt").write_text(text + "Rome B-LOC\n" * (split == "test"))
    settings = [f"dataset.root={tmp_path}", "optim.lr=0.05", "trainer.epochs=10"]
    result = run(harness.experiment("tagged", *settings), tmp_path / "run")
    rows = list(map(json.loads, (tmp_path / "run" / "test_outputs.jsonl").open()))
    assert (rows[0]["reference"], rows[-1]["reference"]) == (["B-PER", "I-PER"], ["B-LOC"])
    expected = seqeval.f1_score(
        *([row[key] for row in rows] for key in ("reference", "prediction"))
    )
    assert 0 < result["test"]["span_f1"] == pytest.approx(expected)


@pytest.mark.parametrize("tags", ["U-A O B-A I-A L-A", "S-A O B-A M-A E-A"])
def test_bilou_and_bmes_mark_spans_unless_a_tag_strays(tags):
    assert list(spans(tags.split())) == [("A", 0, 1), ("A", 2, 5)]
    assert (marks_spans(tags.split()), stray_tags([*tags.split(), "X"])) == (True, ["X"])
    assert stray_tags(list("LBEGIHST")) == []
