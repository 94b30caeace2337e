"""A run after its user has edited their code."""

import csv
import json
import shutil
import sys
from pathlib import Path

import pytest

import seqexp
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")

FILES = {
    "edited_net.py": """
import seqexp
from torch import nn

class Net(seqexp.Backbone):
    def __init__(self, input_size, hidden_size, **_):
        super().__init__()
        self.layer, self.output_size = nn.Linear(input_size, hidden_size), hidden_size

    def forward(self, x, lengths, state):
        from edited_tools import squash
        return squash(self.layer(x)), lengths, None
""",
    "edited_reader.py": """
import seqexp
import edited_tools

class Lines(seqexp.readers.Text):
    def sources(self, root):
        return [root]

    def read(self, root):
        for number, line in enumerate(root.read_text().splitlines()):
            yield seqexp.Record(str(number), edited_tools.clean(line))
""",
    "edited_tools.py": "def squash(x):\n    return x.tanh()\ndef clean(line):\n    return line\n",
}
NET = "model._target_=edited_net.Net"


def forget():
    for name in FILES:
        sys.modules.pop(name.removesuffix(".py"), None)


def edit(old="x.tanh()", new="-3 * x.tanh()"):
    path = Path("edited_tools.py")
    path.write_text(path.read_text().replace(old, new))
    forget()


def edit_harmlessly():
    edit("def squash", "class Unrelated:\n    size = 3\n\n# A comment.\ndef squash")


@pytest.fixture(autouse=True)
def project(cli, tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget()


def tiny(*overrides):
    return harness.arguments("ptb", NET, "trainer.max_steps=2", *overrides)


def result_of(run):
    return json.loads(Path(run, "result.json").read_text())


@pytest.fixture
def loss(cli):
    """Trains `run`, and gives its test loss."""
    code, _, err = cli(*tiny("hydra.run.dir=run"))
    assert code == 0, err
    return pytest.approx(result_of("run")["test"]["loss"], rel=1e-6)


def evaluated(cli, *arguments):
    code, out, err = cli("evaluate", "run", "--trust", *arguments)
    assert code == 0, err
    return json.loads(out)["loss"]


def test_edited_code_runs_on_old_weights_only_if_asked(cli, loss):
    edit_harmlessly()
    assert evaluated(cli) == loss
    assert "finished already" in cli(*tiny("hydra.run.dir=run")).err
    edit()
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    for command in [
        ("evaluate", "run", "--trust"),
        ("predict", "run", "--trust"),
        ("resume=run", "trainer.max_steps=3", "--trust"),
        ("resume=run", "--trust", "--code=current"),
        tiny("hydra.run.dir=run"),
    ]:
        code, out, err = cli(*command)
        assert (code, out, "was trained: edited_tools.squash." in err) == (1, "", True), err
    with pytest.raises(seqexp.SeqexpError, match="has been edited"):
        seqexp.load("run", trust=True)
    assert evaluated(cli, "--code=stored") == loss
    assert evaluated(cli, "--code=current") != loss
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before
    assert "before an edit to edited_tools.squash" in cli(*tiny("init_from=run")).err


def test_the_stored_source_runs_only_if_asked(cli, loss):
    for name in FILES:
        Path(name).unlink()
    forget()
    assert "--code=stored" in cli("evaluate", "run", "--trust").err
    assert "--trust" in cli("evaluate", "run", "--code=stored").err
    assert "edited_net" not in sys.modules
    assert evaluated(cli, "--code=stored") == loss


def test_two_versions_side_by_side_in_one_program(loss):
    before = seqexp.load("run", trust=True).predict(["the a"])
    edit()
    current, stored = (seqexp.load("run", trust=True, code=c) for c in ("current", "stored"))
    assert current.predict(["the a"]) != before
    assert stored.predict(["the a"]) == before
    assert current.predict(["the a"]) != before


def arms(folder):
    with Path(folder, "report/arms.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_resuming_with_either_version(cli, loss):
    cli(*tiny("trainer.max_steps=3", "seed=1", "hydra.run.dir=all/seed1"))
    cli(*tiny("trainer.max_steps=3", "hydra.run.dir=whole"))
    edit()
    cli(*tiny("trainer.max_steps=3", "seed=2", "hydra.run.dir=all/seed2"))
    for choice in ("stored", "current"):
        run = shutil.copytree("run", f"all/{choice}")
        code, _, err = cli(f"resume={run}", "trainer.max_steps=3", "--trust", f"--code={choice}")
        assert code == 0, err
    assert result_of("all/stored")["weights_sha256"] == result_of("whole")["weights_sha256"]
    assert cli("evaluate", "all/current", "--trust").code == 0
    cli("report", "all")
    assert sorted(arm["seeds"] for arm in arms("all")) == ["1", "1", "2"]


def test_a_repeated_sweep_trains_edited_code_anew_and_keeps_both(cli):
    def sweep(seeds):
        code, _, err = cli("-m", *tiny(f"seed={seeds}", "hydra.sweep.dir=sweep"))
        assert code == 0, err
        return err.count("done already")

    sweep("0")
    edit_harmlessly()
    assert sweep("0,1") == 1
    (first,) = arms("sweep")
    edit()
    assert sweep("0,2") == 0
    old, new = arms("sweep")
    assert (old["test_loss"], old["seeds"], new["seeds"]) == (first["test_loss"], "2", "2")
    assert (old["code"][:2], new["code"][:2]) == ("v1", "v2")
    assert sweep("0,2") == 2
    edit("-3 * ", "")
    assert sweep("0,1") == 2


def test_a_model_whose_name_begins_like_the_suffix_of_an_edit(cli):
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/editor.yaml").write_text("defaults: [lstm]\n_target_: edited_net.Net")
    command = harness.arguments("ptb", "model=editor,gru", "trainer.max_steps=1", "seed=0,1")
    for _ in range(2):
        code, out, err = cli("--config-dir", "conf", "-m", *command, "hydra.sweep.dir=sweep")
        assert code == 0, err
        edit()
    assert [arm["seeds"] for arm in arms("sweep")] == ["2", "2", "2"]
    assert "editor / v2-" in out and "gru / null" not in out


def test_folds_of_different_code_are_not_pooled(cli):
    for fold in (1, 2):
        folds = "dataset.folds=3", f"dataset.fold={fold}", f"hydra.run.dir=folds/{fold}"
        code, _, err = cli(*harness.arguments("arrays", NET, "trainer.max_steps=1", *folds))
        assert code == 0, err
        edit()
    cli("report", "folds")
    assert len(arms("folds")) == 2


def test_an_edit_to_what_a_reader_imports_rebuilds_the_cache(cli):
    Path("lines.txt").write_text("".join(" ".join(f"{n:b}") + "\n" for n in range(64, 104)))

    def cache():
        reader = "dataset._target_=edited_reader.Lines", "dataset.root=lines.txt"
        code, out, err = cli("prepare", "dataset=text", *reader)
        assert code == 0, err
        return out.split()[-1]

    before = cache()
    edit_harmlessly()
    edit()
    assert cache() == before
    edit("return line", "return line[2:]")
    assert cache() != before


def test_a_run_without_a_record_opens_and_joins_the_runs_of_the_same_files(cli, loss):
    Path("run/code.json").unlink()
    shutil.rmtree("run/code")
    assert evaluated(cli) == loss
    assert "no copy" in cli("evaluate", "run", "--trust", "--code=stored").err
    shutil.copytree("run", "all/seed0")
    cli(*tiny("seed=1", "hydra.run.dir=all/seed1"))
    cli("report", "all")
    assert [arm["seeds"] for arm in arms("all")] == ["2"]


def test_a_class_of_a_script(monkeypatch):
    def define(text):
        Path("script.py").write_text(text)
        monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
        exec(
            compile(text, str(Path("script.py").absolute()), "exec"), vars(sys.modules["__main__"])
        )

    text = FILES["edited_net.py"]
    define(text)
    arguments = tiny("model._target_=__main__.Net")
    first = seqexp.fit(*arguments, run_dir="run")
    assert [path.read_text() for path in Path("run").glob("code/*/__main__/*")] == [text]
    define(f"# A comment.\n{text}\nseed = 3")
    assert seqexp.fit(*arguments, run_dir="run").result == first.result
    define(text.replace("squash(self", "2 * squash(self"))
    with pytest.raises(seqexp.SeqexpError, match=r"__main__\.Net\.forward"):
        seqexp.fit(*arguments, run_dir="run")


def test_comparisons_on_the_data_of_two_readers_have_different_titles(cli):
    Path("lines.txt").write_text("".join(" ".join(f"{n:b}") + "\n" for n in range(64, 104)))
    reader = "dataset=text", "dataset._target_=edited_reader.Lines", "dataset.root=lines.txt"
    for name in ("all/before", "all/after"):
        code, _, err = cli(
            *reader, "model.hidden_size=4", "trainer.max_steps=1", f"hydra.run.dir={name}"
        )
        assert code == 0, err
        edit("return line", "return line[2:]")
        source = Path("edited_reader.py")
        source.write_text(source.read_text().replace("str(number)", "hex(number)"))
    out = cli("report", "all").out
    assert "== dataset=text code=v1-" in out and "== dataset=text code=v2-" in out
