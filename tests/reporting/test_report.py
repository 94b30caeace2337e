import base64
import csv
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import seqexp
from seqexp.reporting.report import write_report

PNG = b"\x89PNG\r\n\x1a\npicture"
ODD = '=<b id="x">$\\frac$ | 50% & {{7*7}} *日本*'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed((folder / "report" / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def read(folder, name):
    return (folder / "report" / name).read_text(encoding="utf-8")


def sheet(folder, name):
    return list(csv.DictReader(read(folder, name).splitlines()))


def test_every_format_has_the_figures(write_run, tmp_path):
    for seed in range(3):
        memory = {"result": {"peak_memory_bytes": 300e6}}
        write_run({"batching": "padded", "seed": seed}, [1 + seed] * 10, **memory)
        write_run({"batching": "chunked", "seed": seed}, [3 + seed] * 10, valid=[0.2, 0.1])
    write_run({"batching": "stateful"}, result={"status": "failed", "error": "Out of memory."})
    text = write_report(tmp_path, "batching=chunked")

    # The seeds' deviation is 0.1, and t is 4.303 at two degrees of freedom.
    words = " ".join(text.split())
    assert "padded 3 20.00% ± 24.84 25.0% 20 100 500 300 MB 4.0 s 4.0 s" in words
    assert "chunked 3 40.00% ± 24.84 25.0% 20 100 500 - 4.0 s 2.0 s" in words
    assert "padded wer -20.00 -20.00 to -20.00 -20.00 to -20.00 better" in words
    page = Page(tmp_path)
    for output in (text, page.text, read(tmp_path, "tables.md")):
        assert "20.00% ± 24.84" in output and "Out of memory." in output
    assert r"20.00\% $\pm$ 24.84" in read(tmp_path, "tables.tex")
    assert float(sheet(tmp_path, "arms.csv")[0]["test_wer_high"]) == pytest.approx(0.4484, abs=1e-4)
    assert float(sheet(tmp_path, "differences.csv")[0]["difference"]) == pytest.approx(-0.2)
    runs = sheet(tmp_path, "runs.csv")
    assert [run["test_wer"] for run in runs] == ["0.1", "0.2", "0.3", "0.3", "0.4", "0.5", ""]
    assert sum(source.startswith("data:image/svg") for source in page.sources) == 6
    assert all(source.startswith(("data:", "#")) for source in page.sources)

    before = read(tmp_path, "index.html")
    assert write_report(tmp_path, "batching=chunked") == text
    assert read(tmp_path, "index.html") == before


def test_settings_that_were_not_picked_show_no_test_figure(write_run, tmp_path):
    write_run({"optim.lr": 1}, valid=[0.3], result={"test": {"wer": 0.7777}})
    write_run({"optim.lr": 2}, valid=[0.2], result={"test": {"wer": 0.8888}})
    text = write_report(tmp_path, select=["optim.lr"]) + Page(tmp_path).text
    text += "".join(path.read_text("utf-8") for path in (tmp_path / "report").glob("[!i]*"))
    assert "88.88" in text and "0.8888" in text and "30.00%" in text
    assert "77.77" not in text and "0.7777" not in text


def test_users_text_stays_text(write_run, tmp_path):
    for value in (ODD, "plain"):
        own = {"outputs": {ODD: [1.0, 2.0]}, "monitor": ODD, "result": {"data": ODD}}
        write_run({"model.name": value}, **own)
    write_run(result={"status": "failed", "error": f"first\n{ODD}\x1b[2J"})
    assert "\x1b" not in write_report(tmp_path)
    page = Page(tmp_path)
    assert ODD in page.text and "b" not in page.tags
    plot = base64.b64decode(next(s for s in page.sources if "svg" in s).partition(",")[2])
    assert "$\\frac$ | 50% &amp;" in plot.decode()
    assert sheet(tmp_path, "arms.csv")[0]["model.name"] == f"'{ODD}"
    assert "<b " not in read(tmp_path, "tables.md").replace("\\<", "")
    typeset = [x for x in read(tmp_path, "tables.tex").splitlines() if not x.startswith("%")]
    assert "\\frac" not in "".join(typeset) and "50\\%" in "".join(typeset)


def test_only_a_runs_own_pictures_are_embedded(write_run, tmp_path):
    run = write_run()
    run.pictures.mkdir()
    (run.pictures / "own.png").write_bytes(PNG)
    (run.pictures / "text.png").write_text("not a picture")
    (tmp_path / "other.png").write_bytes(PNG + b"other")
    (run.pictures / "link.png").symlink_to(tmp_path / "other.png")
    write_report(run.path)
    embedded = [s.partition(",")[2] for s in Page(run.path).sources if "image/png" in s]
    assert list(map(base64.b64decode, embedded)) == [PNG]


def test_undefined_figures_are_dashes(write_run, tmp_path):
    for seed in (0, 1):
        write_run({"model": "gru", "seed": seed}, valid=[None], errors=[1, 1])
        empty = {"word_errors": [0, 0], "words": [0, 0], "loss": [float("nan"), 1.0]}
        write_run({"model": "lstm", "seed": seed}, valid=[None], outputs=empty)
    text = write_report(tmp_path)
    assert "lstm 2 - 25.0%" in " ".join(text.split())
    assert "nan" not in (text + Page(tmp_path).text).replace(str(tmp_path), "").lower()


def test_a_sweep_with_no_finished_job_still_says_why(write_run, tmp_path):
    write_run(result={"status": "failed", "error": "No such file."})
    assert "failed: No such file.\n  seed=0" in write_report(tmp_path, "batching=padded")
    assert "No such file." in Page(tmp_path).text


def test_the_command_imports_neither_torch_nor_what_a_run_names(write_run, tmp_path):
    write_run({"model._target_": "this.Model", "model.name": "${oc.env:HOME}"})
    code = (
        "import sys; from seqexp.commands.report import main; main(sys.argv[1:]); "
        "sys.exit(bool({'torch', 'this', 'hydra'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", code, tmp_path, "--out", tmp_path / "elsewhere" / "report"]
    subprocess.run(command, check=True, capture_output=True, cwd=Path(seqexp.__file__).parents[1])
    assert "model.name=${oc.env:HOME}" in Page(tmp_path / "elsewhere").text
