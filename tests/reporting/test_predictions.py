import csv
import io

import numpy as np

from seqexp.reporting.predictions import prediction_sheet


def read(*lines):
    return list(csv.DictReader(io.StringIO(prediction_sheet(lines))))


def test_probabilities_are_columns_and_an_error_has_its_row():
    first = {"id": "a", "prediction": ["x"], "probabilities": {"x": np.float32(0.75), "y": 0.25}}
    assert [list(row.values()) for row in read(first, {"id": "b", "error": "Empty."})] == [
        ["a", '["x"]', "0.75", "0.25", ""],
        ["b", "", "", "", "Empty."],
    ]
    assert list(read(first)[0])[2:] == ["probabilities.x", "probabilities.y"]


def test_each_token_has_a_row():
    line = {"id": "a", "words": ["I", "go"], "probabilities": [{"N": 0.9}, {"V": 0.8, "N": 0.2}]}
    assert prediction_sheet([line]).replace('"', "").splitlines() == [
        "id,position,words,probabilities.N,probabilities.V",
        "a,1,I,0.9,",
        "a,2,go,0.2,0.8",
    ]


def test_text_stays_text_and_is_otherwise_unchanged():
    same = ["-1", "007", 'two  "spaces", too', "می\u200cرود"]
    formulas = ["=1+1", " =1+1", "@SUM(1)", "-1+1", "+A1"]
    rows = read(*({"id": text} for text in [*same, *formulas, "\x1b[2J\n=1"]))
    assert [row["id"] for row in rows] == [*same, *(f"'{f}" for f in formulas), r"\x1b[2J\n=1"]
    assert list(read({"=id": 1})[0]) == ["'=id"]
