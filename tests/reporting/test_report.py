import base64
import csv
import re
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


@pytest.mark.usefixtures("without_pictures")
def test_every_format_has_the_figures(write_run, tmp_path):
    for seed in range(3):
        memory = {"result": {"peak_memory_bytes": 300e6, "parameters": 1234}}
        write_run({"batching": "padded", "seed": seed}, [3 + seed] * 10, **memory)
        write_run({"batching": "chunked", "seed": seed}, [5 + seed] * 10, valid=[0.2, 0.1])
    write_run({"batching": "stateful"}, result={"status": "failed", "error": "Out of memory."})
    text = write_report(tmp_path, "batching=chunked")

    # The seeds' deviation is 0.1, and t is 4.303 at two degrees of freedom.
    words = " ".join(text.split())
    assert "padded 40.00% ± 24.84 1,234 300 MB 4.0 s" in words
    assert "chunked 60.00% ± 24.84 1,000 - 2.0 s" in words
    assert "The same in all rows: seeds = 3, padding = 25.0%, steps = 20," in words
    assert "padded -20.00 -20.00 to -20.00 -20.00 to -20.00 better" in words
    page = Page(tmp_path)
    for output in (text, page.text, read(tmp_path, "tables.md").replace("**", "")):
        assert "40.00% ± 24.84" in output and "Out of memory." in output
    assert r"\textbf{40.00\%} $\pm$ 24.84" in read(tmp_path, "tables.tex")
    assert float(sheet(tmp_path, "arms.csv")[0]["test_wer_high"]) == pytest.approx(0.6484, abs=1e-4)
    assert float(sheet(tmp_path, "differences.csv")[0]["difference"]) == pytest.approx(-0.2)
    runs = sheet(tmp_path, "runs.csv")
    assert [run["test_wer"] for run in runs] == ["0.3", "0.4", "0.5", "0.5", "0.6", "0.7", ""]
    assert [arm["parameters"] for arm in sheet(tmp_path, "arms.csv")] == ["1234.0", "1000.0"]

    before = read(tmp_path, "index.html")
    assert write_report(tmp_path, "batching=chunked") == text
    assert read(tmp_path, "index.html") == before


@pytest.mark.usefixtures("without_pictures")
def test_settings_that_were_not_picked_show_no_test_figure(write_run, tmp_path):
    write_run({"optim.lr": 1}, valid=[0.3], result={"test": {"wer": 0.7777}})
    write_run({"optim.lr": 2}, valid=[0.2], result={"test": {"wer": 0.8888}})
    text = write_report(tmp_path, select=["optim.lr"]) + Page(tmp_path).text
    text += "".join(path.read_text("utf-8") for path in (tmp_path / "report").glob("[!i]*"))
    assert "88.88" in text and "0.8888" in text and "30.00%" in text
    assert "77.77" not in text and "0.7777" not in text


@pytest.mark.usefixtures("drawn")
def test_users_text_stays_text(write_run, tmp_path):
    for value in (ODD, "plain"):
        own = {"outputs": {ODD: [1.0, 2.0]}, "monitor": ODD, "result": {"data": ODD}}
        write_run({"model.name": value}, **own)
    write_run(result={"status": "failed", "error": f"first\n{ODD}\x1b[2J"})
    assert "\x1b" not in write_report(tmp_path)
    page = Page(tmp_path)
    assert ODD in page.text and "b" not in page.tags
    plot = base64.b64decode(next(s for s in page.sources if "svg" in s).partition(",")[2])
    assert "$\\frac$" in plot.decode() and "<b " not in plot.decode()
    assert sheet(tmp_path, "arms.csv")[0]["model.name"] == f"'{ODD}"
    assert "<b " not in read(tmp_path, "tables.md").replace("\\<", "")
    typeset = [x for x in read(tmp_path, "tables.tex").splitlines() if not x.startswith("%")]
    assert "\\frac" not in "".join(typeset) and "50\\%" in "".join(typeset)


@pytest.mark.usefixtures("without_pictures")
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


@pytest.mark.usefixtures("drawn")
def test_undefined_figures_are_dashes(write_run, tmp_path):
    for seed in (0, 1):
        write_run({"model": "gru", "seed": seed}, valid=[None], errors=[1, 1])
        empty = {"word_errors": [0, 0], "words": [0, 0], "loss": [float("nan"), 1.0]}
        write_run({"model": "lstm", "seed": seed}, valid=[None], outputs=empty)
    text = write_report(tmp_path)
    assert "lstm - gru 10.00%" in " ".join(text.split())
    assert "nan" not in (text + Page(tmp_path).text).replace(str(tmp_path), "").lower()


@pytest.mark.usefixtures("without_pictures")
def test_a_sweep_with_no_finished_job_still_says_why(write_run, tmp_path):
    write_run(result={"status": "failed", "error": "No such file."})
    assert "failed: No such file.\n  seed=0" in write_report(tmp_path, "batching=padded")
    assert "No such file." in Page(tmp_path).text


def test_the_command_imports_neither_torch_nor_what_a_run_names(write_run, tmp_path):
    write_run({"model._target_": "this.Model", "model.name": "${oc.env:HOME}"})
    code = (
        "import sys; from seqexp.commands.main import _dispatch; _dispatch(sys.argv[1:]); "
        "sys.exit(bool({'torch', 'this', 'hydra'} & set(sys.modules)))"
    )
    command = [
        sys.executable,
        "-c",
        code,
        "report",
        tmp_path,
        "--out",
        tmp_path / "elsewhere" / "report",
    ]
    subprocess.run(command, check=True, capture_output=True, cwd=Path(seqexp.__file__).parents[1])
    assert "model.name=${oc.env:HOME}" in Page(tmp_path / "elsewhere").text


@pytest.mark.usefixtures("drawn")
def test_no_caption_or_name_has_an_absolute_path(write_run, tmp_path):
    for start in ("/home/ann/a/best", "/home/ann/b/best"):
        write_run(
            {"task.start": start, "dataset.root": "/home/ann/an4"}, result={"data": "/home/ann/an4"}
        )
    write_run({"dataset.root": "/home/ann/x"}, result={"status": "failed", "error": "No."})
    write_report(tmp_path)
    for name in ("tables.tex", "tables.md", "train_loss_by_step.svg"):
        assert "/home" not in read(tmp_path, name) and "b/best" in read(tmp_path, name)
    assert "Quality and cost: dataset=speech dataset.root=an4 (an4)." in read(
        tmp_path, "tables.tex"
    )
    assert sheet(tmp_path, "arms.csv")[0]["task.start"] == "/home/ann/a/best"


def test_every_caption_and_figure_says_which_arms_had_stale_gradients(write_run, tmp_path, drawn):
    for batching in ("padded", "chunked", "stateful"):
        write_run({"batching": batching}, result={"stale_gradients": batching != "padded"})
    note = "The chunked and stateful arms trained a whole-sequence loss in windows, on stale"
    assert note in " ".join(write_report(tmp_path).split())
    captions = [x for x in read(tmp_path, "tables.tex").splitlines() if x.startswith("\\caption")]
    markdown = read(tmp_path, "tables.md").split("### ")
    page = Page(tmp_path).text.partition("Quality and cost")[2]
    figures = [" ".join(figure.texts[0].get_text().split()) for figure in drawn.values()]
    assert (len(captions), len(figures)) == (5, 6)
    assert all(note in text for text in [*captions, *markdown, page, *figures])
    stale = [arm["stale_gradients"] for arm in sheet(tmp_path, "arms.csv")]
    assert stale == ["false", "true", "true"]


@pytest.mark.usefixtures("without_pictures")
def test_each_column_has_one_precision(write_run, tmp_path):
    for model, loss in [("lstm", 95), ("gru", 250)]:
        outputs = {"word_errors": [1] * 10, "words": [10] * 10, "loss": [loss] * 10}
        write_run({"model": model}, outputs=outputs)
    write_report(tmp_path)
    text = read(tmp_path, "tables.md")
    assert "9.5000" in text and "25.0000" in text and "+15.50 " in text
    for table in text.split("### ")[1:]:
        rows = [line.split("|") for line in table.splitlines() if line.startswith("|")][2:]
        for column in zip(*rows, strict=True):
            assert len({len(d) for d in re.findall(r"\.(\d+)", " ".join(column))}) <= 1


@pytest.mark.usefixtures("without_pictures")
def test_a_classifiers_accuracy_is_printed_and_compared(write_run, tmp_path):
    for model, right in [("lstm", 6), ("gru", 9)]:
        outputs = {"correct": [1] * right + [0] * (12 - right), "labelled": [1] * 12}
        write_run({"model": model}, outputs=outputs, monitor="accuracy", result={"monitor": "loss"})
    words = " ".join(write_report(tmp_path).split())
    assert "test loss test accuracy" in words and "gru 0.1000 75.00%" in words
    assert "Differences in accuracy from lstm" in words and "gru +25.00" in words


@pytest.mark.usefixtures("without_pictures")
def test_each_latex_table_has_its_own_file_with_a_label_and_the_warnings(write_run, tmp_path):
    for model in ("lstm", "gru"):
        write_run({"model": model}, name=f"50% #1/{model}")
    write_report(folder := tmp_path / "50% #1")
    names = ["main", "metrics", "differences_percent", "differences", "seeds"]
    files = [f"table_{name}.tex" for name in names]
    assert {path.name for path in (folder / "report").glob("table_*")} == set(files)
    together = re.findall(r"(?s)\\begin\{table\}.*?\\end\{table\}\n", read(folder, "tables.tex"))
    for name, file, table in zip(names, files, together, strict=True):
        comments, found, rest = read(folder, file).partition(table)
        assert found and not rest and rf"\label{{tab:50-1:{name}}}" in table
        assert "% Warning: One seed" in comments
        assert all(line.startswith("%") for line in comments.splitlines())


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(
    ("sets", "endings"), [(["a.b", "c-d"], ["a.b", "c-d"]), (["a", "A", "50%"], ["1", "2", "3"])]
)
def test_each_test_sets_tables_have_files_of_their_own(write_run, tmp_path, sets, endings):
    write_run(result={"test_sets": {name: {"sequences": 4, "wer": 0.1} for name in sets}})
    write_report(tmp_path)
    found = sorted(path.name for path in (tmp_path / "report").glob("*_on_*"))
    assert found == [f"table_metrics_on_{ending}.tex" for ending in endings]


def test_the_main_table_has_the_figure_without_repeats_of_training_sequences(write_run, tmp_path):
    write_run(result={"repeats": {"sequences": 3, "of": 12, "test": {"wer": 0.625}}})
    write_report(tmp_path)
    table = (tmp_path / "report/table_main.tex").read_text()
    assert "wer without repeats" in table and "62.50" in table
    assert "3 test sequences are repeats, which also occur in training" in table


@pytest.mark.usefixtures("without_pictures")
def test_each_test_set_has_its_own_figure_without_repeats(write_run, tmp_path):
    sets = {name: {"sequences": 6, "wer": 0.1} for name in ("clean", "other")}
    other = {"sequences": 3, "test": {"wer": 0.875}}
    repeats = {"sequences": 3, "test": {"wer": 0.625}, "test_sets": {"other": other}}
    write_run(result={"test_sets": sets, "repeats": repeats})
    write_report(tmp_path)
    table = read(tmp_path, "table_main.tex")
    assert "other wer without repeats" in table and "87.50" in table
    assert "clean wer without" not in table and "62.50" not in table


def test_a_model_that_was_only_scored_is_compared_with_trained_ones(write_run, tmp_path, drawn):
    write_run({"trainer.epochs": 2})
    run = write_run({"trainer.epochs": 0}, result={"steps": 0, "tokens": 0, "tokens_per_second": 0})
    run.metrics.unlink()
    run.append_metrics({"split": "valid", "step": 0, "tokens": 0, "seconds": 0.0, "wer": 0.9})
    write_report(run.path)
    assert "did not finish" not in write_report(tmp_path)
    assert [arm["tokens_per_step"] for arm in sheet(tmp_path, "arms.csv")] == ["", "100.0"]
    assert [[0, 90]] in [x.get_xydata().tolist() for x in drawn["valid_wer_by_step"].axes[0].lines]
