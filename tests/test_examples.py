import json
import runpy
import shutil

from tests import harness

EXAMPLES = harness.REPOSITORY / "examples"


def test_own_loop(capsys):
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    # Repeating the last value gives about 0.13.
    assert errors[-1] < 0.02 < errors[0]


def test_own_backbone(cli, tmp_path):
    shutil.copytree(EXAMPLES / "own_backbone", tmp_path, dirs_exist_ok=True)
    code, out, _ = cli(
        "check", "--config-dir", "conf", *harness.arguments("tidigits", "model=causal_conv")
    )
    assert code == 0, out

    sweep = harness.arguments("tidigits", "model=lstm,causal_conv", "hydra.sweep.dir=sweep")
    code, out, err = cli("--config-dir", "conf", "-m", *sweep)
    assert code == 0, err
    assert "causal_conv" in out
    results = [json.loads(path.read_text()) for path in tmp_path.glob("sweep/*/result.json")]
    assert len({result["parameters"] for result in results}) == 2


def test_table_to_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(harness.REPOSITORY))
    runpy.run_path(str(EXAMPLES / "table_to_report.py"))
    page = (tmp_path / "outputs/churn/report/index.html").read_text(encoding="utf-8")
    for model in ("lstm", "gru"):
        assert model in page
        result = json.loads((tmp_path / f"outputs/churn/{model}/result.json").read_text())
        assert result["test"]["auroc"] > 0.8
