import pytest

from seqexp import SeqexpError
from seqexp.commands.arguments import parse
from seqexp.commands.plan import main


@pytest.fixture
def plan(tmp_path, monkeypatch, capsys):
    """Plans eight training lines: with their end tokens, four of 2 tokens and four of 6."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    (tmp_path / "text").mkdir()
    for split in ("train", "valid", "test"):
        (tmp_path / "text" / f"{split}.txt").write_text("a\na b c d e\n" * 4)

    def run(*arguments):
        assert main(parse("plan", ["dataset=text", *arguments, "dataset.root=text"])) == 0
        return " ".join(capsys.readouterr().out.split())

    return run


def test_all_five_strategies_are_compared(plan, tmp_path):
    text = plan("batching.batch_size=8", "batching.window=2", "batching.buckets=2")
    assert "padded 1 32 33.3% 8 x 6 = 48 1 100.0%" in text
    assert "packed 1 32 0.0% 1 x 32 = 32 1 100.0%" in text
    assert "bucketed 2 16 0.0% 4 x 6 = 24 2 100.0%" in text
    assert "chunked 3 11 0.0% 8 x 2 = 16 2 100.0%" in text
    assert "stateful (joined text) 2 16 0.0% 8 x 2 = 16 1 -" in text
    assert (tmp_path / "outputs" / "plan-text.png").read_bytes().startswith(b"\x89PNG")


def test_the_epoch_is_drawn_by_the_weights(plan, tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / "text" / f"{split}.txt").unlink()
        (tmp_path / "text" / split).mkdir()
        (tmp_path / "text" / split / "brief.txt").write_text("a\n" * 4)
    (tmp_path / "text" / "train" / "long.txt").write_text("a b c d e\n" * 4)
    text = plan("batching=padded", "batching.batch_size=8", "dataset.weights={brief:1,long:0}")
    assert "padded 2 16 0.0% 8 x 2 = 16 1 -" in text


def test_a_refused_strategy_leaves_the_others(plan, tmp_path):
    small = ["batching.max_tokens=4", "batching.window=2", "batching.join=false"]
    text = plan("batching=padded,stateful", "--out", "a/b.svg", *small)
    assert "batching=padded is refused" in text and "Raise max_tokens to 6" in text
    assert "2 x 2 = 4" in text and "chunked" not in text and "joined" not in text
    assert "<svg" in (tmp_path / "a" / "b.svg").read_text()
    with pytest.raises(SeqexpError, match="Raise max_tokens to 6"):
        plan("batching=padded", *small)


def test_an_unknown_picture_format_is_refused(plan, capsys):
    with pytest.raises(SystemExit):
        plan("--out", "plan.txt")
    assert ".png, .svg, .pdf" in capsys.readouterr().err


def test_an_option_is_shown_where_it_acts_and_refused_elsewhere(plan):
    text = plan("batching.batch_size=8", "batching.window=2", "batching.order=fixed")
    assert "batching=chunked is refused. In batching: order=fixed is for whole" in text
    assert text.count("100.0%") == 3
