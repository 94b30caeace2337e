import json

import numpy as np
import pytest

from seqexp.data.span_tags import notation_of, stray_tags
from seqexp.metrics.definitions import summarise
from seqexp.tasks.heads.spans import span_counts, spans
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
        ("O PER", True),
        ("B S", False),
        ("B M E S", True),
        ("S E I", False),
        ("N_S V_M", False),
        ("O 0 -", False),
        ("* NN", False),
        ("O N V ^", False),
        ("O PER B-LOC", False),
    ],
)
def test_which_tags_mark_spans(tags, expected):
    assert bool(notation_of(tags.split())) == expected


@pytest.mark.parametrize("prefixes", ["BI", "I", "IE", "BIES"])
@pytest.mark.parametrize("types", [["-PER", "-LOC", "-creative-work"], [""]], ids=len)
def test_span_f1_equals_seqevals(prefixes, types):
    seqeval, random = pytest.importorskip("seqeval.metrics"), np.random.default_rng(0)
    tags = ["O", *(prefix + kind for prefix in prefixes for kind in types)]
    lengths = random.integers(1, 9, 300)
    true, predicted = ([random.choice(tags, n).tolist() for n in lengths] for _ in range(2))
    ours = summarise(["span_f1"], span_counts(true, predicted, notation_of(["O", "B-X"])))[
        "span_f1"
    ]
    assert ours == pytest.approx(seqeval.f1_score(true, predicted), abs=1e-12)


def test_a_runs_span_f1_is_seqevals_even_with_tags_that_training_lacks(tmp_path):
    seqeval = pytest.importorskip("seqeval.metrics")
    for split, last in {"train": "O", "dev": "O", "test": "I-PER"}.items():
        text = f"Ann B-PER\nran {last}\n\nBo B-PER\nsat O\n\n" * 4
        (tmp_path / f"{split}.txt").write_text(text + "Rome B-LOC\n" * (split == "test"))
    settings = [f"dataset.root={tmp_path}", "optim.lr=0.05", "trainer.epochs=10"]
    settings.append("dataset.allow_repeats=true")
    result = run(harness.experiment("tagged", *settings), tmp_path / "run")
    rows = list(map(json.loads, (tmp_path / "run" / "test_outputs.jsonl").open()))
    assert (rows[0]["reference"], rows[-1]["reference"]) == (["B-PER", "I-PER"], ["B-LOC"])
    expected = seqeval.f1_score(
        *([row[key] for row in rows] for key in ("reference", "prediction"))
    )
    assert 0 < result["test"]["span_f1"] == pytest.approx(expected)


@pytest.mark.parametrize("tags", ["U-A O B-A I-A L-A", "S-A O B-A M-A E-A"])
def test_bilou_and_bmes_mark_spans_unless_a_tag_strays(tags):
    assert list(spans(notation_of(tags.split())(tags.split()))) == [("A", 0, 1), ("A", 2, 5)]
    assert stray_tags([*tags.split(), "X"]) == ["X"]
    assert stray_tags(list("LBEGIHST")) == []


@pytest.mark.parametrize(
    "written",
    [
        "B_A_B O B_E I_E I_E B_E",
        "A_B_B - E_B E_I E_I E_B",
        "A_B-S O E-B E-M E-E E-S",
        "b:A_B 0 b:E i:E i:E b:E",
        "B-A_B _ B-E I-E I-E B-E",
        "(A_B) * (E* * *) (E*)",
    ],
)
def test_other_notations_mark_the_same_spans(written):
    tags = written.split()
    found = spans(notation_of(tags)(tags))
    assert list(found) == [("A_B", 0, 1), ("E", 2, 5), ("E", 5, 6)]


def test_a_run_on_tags_with_suffixes_has_span_f1(tmp_path):
    for split, last in {"train": "-", "dev": "-", "test": "PER_I"}.items():
        (tmp_path / f"{split}.txt").write_text(f"Ann PER_B\nran {last}\n\nBo PER_B\nsat -\n\n" * 4)
    settings = [f"dataset.root={tmp_path}", "optim.lr=0.05", "trainer.epochs=10"]
    settings.append("dataset.allow_repeats=true")
    result = run(harness.experiment("tagged", *settings), tmp_path / "run")
    assert result["test"]["span_f1"] == 0.5


def test_tags_without_prefixes_mark_runs_of_words():
    tags = ["PER", "PER", "LOC", "O", "art-film", "art-film"]
    found = spans(notation_of(tags)(tags))
    assert list(found) == [("PER", 0, 2), ("LOC", 2, 3), ("art-film", 4, 6)]
