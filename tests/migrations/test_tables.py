import shutil
from pathlib import Path

import pytest

from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.targets import Class, NextClass, Number, TokenNumber
from seqexp.migrations import StoredRun
from seqexp.migrations.format3 import tables
from tests import harness

INPUTS = {
    **dict.fromkeys(["numeric", "mean", "deviation", "categorical", "symbols"], ()),
    **{"gap_scale": None, "dated": False, "cycles": False, "taken": [], "roles": []},
}


def migrated(codec):
    run = StoredRun({"dataset": {"_target_": "mine.Own"}}, checkpoint={"codec": codec, "data": {}})
    tables.migrate(run)
    return run.checkpoint["codec"]


def test_a_series_codec_is_known_by_its_fields_and_keeps_its_labels():
    labels = {"classes": ["42", "042"], "counts": [1, 2], "scale": [42.0, 1.0], "codes": True}
    tags = {"classes": [], "counts": [], "scale": [0.5, 2.0]}
    stored = {**INPUTS, "label_column": "y", "labels": labels, "tags": tags, "forecast": []}
    codec = SeriesCodec(**migrated(stored))
    assert [codec.target_of(Class).id_of(label) for label in ("42", "042")] == [0, 1]
    assert codec.target_of(Number) == Number(name="y", mean=42, deviation=1)
    assert codec.target_of(TokenNumber).deviation == 2
    assert NextClass not in codec.by_kind


def test_a_users_codec_stays_as_it_is():
    assert migrated({"labels": ["a"], "tags": ["b"]}) == {"labels": ["a"], "tags": ["b"]}


@pytest.mark.parametrize(("archive", "name"), [("1.zip", "next_tag"), ("2.zip", "table-next_tag")])
def test_an_old_run_is_refused_once_a_value_in_its_file_has_changed(archive, name, cli):
    shutil.unpack_archive(harness.REPOSITORY / "tests/formats" / archive)
    assert cli("evaluate", f"runs/{name}").code == 0
    path = Path("samples/table/stays.csv")
    path.write_text(path.read_text().replace(",80,", ",81,"))
    code, _, err = cli("evaluate", f"runs/{name}")
    assert code == 1
    assert "Its files have other contents" in " ".join(err.split())
