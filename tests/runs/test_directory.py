import pytest

from seqexp import SeqexpError
from seqexp.runs.directory import RunDirectory


def test_a_config_opens_with_shared_values_and_as_notepad_saves_it(tmp_path):
    directory, shared = RunDirectory(tmp_path), [1, "é"]
    directory.write_config({"a": shared, "b": shared})
    text = directory.config.read_text(encoding="utf-8")
    directory.config.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert directory.read_config() == {"a": shared, "b": shared}


@pytest.mark.parametrize("text", ["a: &a [1]\nb: [*a, *a]", "a: " + "[" * 600 + "]" * 600], ids=len)
def test_a_config_with_aliases_or_endless_nesting_is_refused(tmp_path, text):
    (tmp_path / "config.yaml").write_text(f"format: 1\n{text}")
    with pytest.raises(SeqexpError, match="damaged"):
        RunDirectory(tmp_path).read_config()


def test_lines_may_be_blank_or_cut_short_but_a_damaged_one_is_named(tmp_path):
    directory = RunDirectory(tmp_path)
    directory.metrics.write_text('{"step": 1}\n\n{"step": 2}\n{"st')
    assert directory.read_lines(directory.metrics) == [{"step": 1}, {"step": 2}]
    directory.metrics.write_text('{"step": 1}\n{"st\n')
    with pytest.raises(SeqexpError, match="line 2"):
        directory.read_lines(directory.metrics)


def test_nothing_is_written_through_a_link_in_place_of_a_scratch_file(tmp_path):
    (tmp_path / "mine").write_text("kept")
    (tmp_path / ".config.yaml.partial").symlink_to(tmp_path / "mine")
    RunDirectory(tmp_path).write_config({})
    assert (tmp_path / "mine").read_text() == "kept"
