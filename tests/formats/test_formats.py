"""What each released format stored opens whole, and goes on as it did then."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from seqexp.data.reader import Reader
from tests.formats.make import RESUMED, resume, sampler

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))


def expected(archive):
    return json.loads(zipfile.Path(archive, "expected.json").read_text())


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Into the working directory, where the runs look for their data."""
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return shutil.unpack_archive


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(
    ("archive", "name"),
    [
        pytest.param(a, n, id=f"{a.stem}-{n}")
        for a in ARCHIVES
        for n in expected(a)["resumed_losses"]
    ],
)
def test_a_run_scores_and_resumes_from_its_own_cache(archive, name, unpack, cli, monkeypatch):
    unpack(archive)
    monkeypatch.setattr(Reader, "records", None)
    path = Path("runs", name)
    recorded, outcome = json.loads((path / "result.json").read_text()), cli("evaluate", path)
    assert outcome.code == 0, outcome.err
    assert json.loads(outcome.out)["loss"] == pytest.approx(recorded["test"]["loss"], rel=1e-5)

    result = resume(path)
    assert result["steps"] == RESUMED
    wanted = expected(archive)["resumed_losses"][name]
    assert result["valid"]["loss"] == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_report_reads_a_run(archive, unpack, cli):
    unpack(archive)
    assert cli("report", "runs/lm").code == 0
    assert "perplexity" in Path("runs/lm/report/index.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_sampler_resumes(archive):
    batches, stored = sampler(), expected(archive)
    batches.load_state_dict(stored["sampler"])
    assert list(batches) == stored["batches"]
