"""Seeded damage to the files that seqexp parses itself. SEQEXP_FUZZ=200 runs 200 times as much."""

import csv
import os
import random
import re

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.io.tables import table_rows
from seqexp.data.io.vectors import read_vectors
from tests.data.formats import FORMATS, LENGTHS, encoded

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

ROUNDS = 5 * int(os.environ.get("SEQEXP_FUZZ", 1))
OURS = [name for name in FORMATS if not re.search("parquet|hdf5|flac|ogg|mp3", name)]
SIGNS = "\"',;\t|\n\r \0\\[]{}<>-.%$\ufeff\u2028"
VALUES = [
    *["", "0", "-1", "nan", "NaN", "inf", "null", "true", "[]", "<unk>", "\\ud800", "²", "٣", "id"],
    *["1e29", "1e200", "-1e308", "1e-320", "9" * 20, "9" * 400, "1,5", "1.000", "20240311"],
    *["0000-01-01", "9999-12-31 23:59", "13/13/13", "1 Jan 2024 8:00 EST", "2024-03-11 08:30+99"],
]


def mutated(data, rng):
    """Most often one value changes, so that the file still parses and the damage goes deep."""
    for _ in range(rng.choice([1, 1, 1, 3])):
        part = rng.choice([rb"\d[\d.]*", rb"\d[\d.]*", rb'[^,\t\n"]+', rb"[^\n]+\n"])
        start, stop = rng.choice([m.span() for m in re.finditer(part, data)] or [(0, 0)])
        at, value = rng.randrange(len(data) + 1), rng.choice(VALUES).encode()
        data = rng.choice(
            [
                *[data[:start] + value + data[stop:]] * 4,
                data.replace(data[start:stop], value) if stop else value,
                data[:at] + rng.choice(SIGNS).encode() + data[at:],
                data[:at] + rng.randbytes(1) + data[at + 1 :],
                data[:stop] + data[start:],
                data[:start] + data[stop:],
                data[:at],
            ]
        )
    return data


@pytest.mark.parametrize("name", OURS)
def test_damage_gives_sound_arrays_or_a_message(name, tmp_path):
    reader, write, *_ = FORMATS[name]
    main, rng = write(tmp_path, LENGTHS), random.Random(name)
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    for _ in range(ROUNDS):
        path = rng.choice([main, rng.choice(files)])
        whole = path.read_bytes()
        path.write_bytes(damaged := mutated(whole, rng))
        try:
            for example in encoded(reader, tmp_path)[0]:
                for field, array in example.items():
                    masked = field in ("tokens/next", "tokens/measure", "sequences/amount")
                    assert (np.isfinite(array) | (np.isnan(array) & masked)).all(), field
        except SeqexpError as error:
            assert len(str(error)) < 2000
        except Exception as error:
            error.add_note(f"{path.name}: {damaged[:600]!r}")
            raise
        path.write_bytes(whole)


def test_damaged_vectors_are_whole_or_refused(tmp_path):
    rng, path = random.Random(0), tmp_path / "vectors.txt"
    for _ in range(5 * ROUNDS):
        path.write_bytes(mutated(b"3 2\nthe 0.5 -1\n. . 1 2\ncat 1e-3 2\n", rng))
        try:
            found = read_vectors(path, {"the", "cat", "."}, 2, lowercase=True)
        except SeqexpError as error:
            assert path.name in str(error)
        else:
            assert all(v.shape == (2,) and np.isfinite(v).all() for v in found.values())


def test_any_cells_that_the_csv_module_writes_come_back(tmp_path):
    rng, path = random.Random(0), tmp_path / "t.csv"
    words = [word for word in (*SIGNS, *VALUES) if word not in ("\0", "\r")]
    for _ in range(5 * ROUNDS):
        rows = [["k" + rng.choice(words), "".join(rng.choices(words, k=3))] for _ in range(3)]
        with path.open("w", encoding="utf-8", newline="") as file:
            quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
            writer = csv.writer(file, delimiter=rng.choice(",;\t|"), quoting=quoting)
            writer.writerows([["a", "b"], *rows])
        found = [[*row.values()] for _, row in table_rows(path, {"a": "a", "b": "b"}, {}, "utf-8")]
        assert found == [[cell.strip() for cell in row] for row in rows]
