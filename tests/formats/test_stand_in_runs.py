"""Released runs on the stand-ins open without their caches, and find their data unchanged."""

import json
import shutil
from pathlib import Path

import pytest

from seqexp.data import sources
from tests.formats.make_stand_in_runs import RESUMED, RUNS

ARCHIVES = sorted(Path(__file__).parent.glob("stand_ins/*.zip"))


@pytest.mark.slow
@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("name", RUNS)
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem)
def test_a_run_scores_and_resumes(archive, name, cli, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    # No other package may be asked for, even if it happens to be installed.
    monkeypatch.setattr(sources, "version", {"sentencex": sources.version("sentencex")}.__getitem__)
    result = Path(name, "result.json")

    code, out, err = cli("evaluate", name)
    assert code == 0, err
    assert "not quite as it was" not in err
    recorded = json.loads(result.read_text())["test"]["loss"]
    assert json.loads(out)["loss"] == pytest.approx(recorded, rel=1e-5)

    assert cli(f"resume={name}", RESUMED).code == 0
    wanted = json.loads(Path("expected.json").read_text())["resumed_losses"][name]
    assert json.loads(result.read_text())["valid"]["loss"] == pytest.approx(wanted, rel=1e-4)
