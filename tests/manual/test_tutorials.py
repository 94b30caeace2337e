"""Follows each tutorial block by block, on little data, and looks for the output that it quotes.

A block that begins with a path in a comment is a file to save, or a change to one. A `text` block
quotes lines from the output of the block before it.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from tests.harness import Outcome
from tests.manual import pages

pytestmark = pytest.mark.slow


def form_of(line):
    """A line's words, without the figures and verdicts that depend on the data's size."""
    words = re.sub(r"\d[\d.,]*(e[-+]\d+)?", " ", line)
    return [w for w in re.findall(r"[A-Za-z_]+", words) if w not in ("better", "worse", "unclear")]


def save(name, language, text):
    if language == "diff":
        old, new = ("".join(re.findall(f"(?m)^[{sign}](.*\n)", text)) for sign in "-+")
        assert Path(name).read_text().count(old) == 1
        text = Path(name).read_text().replace(old, new)
    Path(name).write_text(text)
    sys.modules.pop(Path(name).stem, None)  # The reader's next command is a new process.


@pytest.fixture
def follow(cli, capsys, monkeypatch):
    """Returns the outcome of each seqexp command and Python block, and the script's variables."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(name, smaller=(), only_with="dataset="):
        outcomes, variables = [], {}
        for language, text in pages.blocks(pages.DOCS / "tutorials" / name):
            if path := pages.file_name(text):
                save(path, language, text)
            elif language == "python":
                exec(text, variables)
                outcomes.append(Outcome(0, *capsys.readouterr()))
            elif language == "bash":
                for line in pages.shell_lines(text):
                    if (words := pages.arguments(line)) is None:
                        subprocess.run(line, shell=True, check=True)
                    else:
                        shrinks = any(word.startswith(only_with) for word in words)
                        outcomes.append(cli(*words, *(smaller if shrinks else ())))
            elif language == "text":
                printed = outcomes[-1].err + outcomes[-1].out
                forms = list(map(form_of, printed.splitlines()))
                for line in filter(None, text.splitlines()):
                    assert form_of(line) in forms, f"{line}\nis not in\n{printed}"
            else:
                assert language == "latex", f"Nothing tests a block of {language!r}."
                for path in re.findall(r"\\(?:input|includegraphics).*?\{(.*?)\}", text):
                    assert Path(path).is_file()
                inputs = [Path(p).read_text("utf-8") for p in re.findall(r"\\input\{(.*?)\}", text)]
                for label in re.findall(r"\\ref(\{.*?\})", text):
                    assert f"\\label{label}" in "".join(inputs)
        return outcomes, variables

    return run


def test_own_loop(follow):
    (_, padding, packing, training, resuming), variables = follow("own-loop.md")
    page = (pages.DOCS / "tutorials/own-loop.md").read_text(encoding="utf-8")
    for exact in (padding, packing, resuming):
        assert f"```text\n{exact.out}```" in page
    carried, fresh = (float(line.split()[-1]) for line in training.out.splitlines())
    assert carried < 0.8 * fresh
    *_, loader, _ = variables["stopped"]
    assert 0 < loader.state_dict()["position"] < loader.steps
    forgetful = variables["build"]()
    forgetful[3].load_state_dict(loader.state_dict())
    with pytest.raises(SeqexpError, match="no state was kept"):
        variables["train"](forgetful, 1)


def test_new_layer(follow, without_pictures):
    smaller = ["trainer.total_tokens=5000", "trainer.validate_every=4"]
    (broken, fixed, sweep, report), _ = follow("new-layer.md", smaller, only_with="trainer.epochs")
    assert (broken.code, fixed.code, sweep.code, report.code) == (1, 0, 0, 0)
    assert "windows with carried state" in re.search("BROKEN.*", broken.out)[0]
    page = (pages.DOCS / "tutorials/new-layer.md").read_text(encoding="utf-8")
    assert broken.out.splitlines()[-1] in page and fixed.out.splitlines()[-1] in page
    assert len(Path("average.py").read_text().splitlines()) < 30
    runs = pd.read_csv("outputs/layers/report/runs.csv").query("status == 'finished'")
    assert (
        runs.groupby("model.mixers")["optim.lr"].agg(["size", "nunique"]).eq([3, 1]).all(axis=None)
    )
    assert runs["parameters"].between(40_000, 42_000).all()


def write_vowels(folder):
    """Files in the form of JapaneseVowels, whose nine classes the channels' means give away."""
    random = np.random.default_rng(0)
    means = random.normal(0, 3, (9, 12, 1))
    folder.mkdir()
    for split, count in (("TRAIN", 90), ("TEST", 27)):
        lines = ["@problemName JapaneseVowels", "@classLabel true 1 2 3 4 5 6 7 8 9", "@data"]
        for label in np.arange(count) % 9:
            series = means[label] + random.normal(size=(12, random.integers(7, 30)))
            channels = (",".join(f"{value:.3f}" for value in channel) for channel in series)
            lines.append(f"{':'.join(channels)}:{label + 1}")
        (folder / f"JapaneseVowels_{split}.ts").write_text("\n".join(lines))


def test_corpus_to_table(follow, tmp_path):
    write_vowels(tmp_path / "JapaneseVowels")
    outcomes, _ = follow("corpus-to-table.md", ["trainer.max_steps=2"], only_with="model=")
    assert {outcome.code for outcome in outcomes} == {0}
    page = pages.DOCS / "tutorials/corpus-to-table.md"
    named = [span for span in pages.code_spans(page) if span.startswith("outputs/")]
    assert named
    assert [path for path in named if not Path(path).exists()] == []
    runs = pd.read_csv("outputs/models/report/runs.csv")
    assert len(runs) == 9
    assert runs["parameters"].between(18000, 22000).all()
