import pytest

from seqexp import SeqexpError
from seqexp.data.io.vectors import read_vectors

CLEAN = "The 9 9\n. . . 7 7\nthe 1 2\n. 3 4\nParis 5 6\nother 0 0\nthe 8 8\n"


def read(tmp_path, text, lowercase=True):
    (tmp_path / "glove.txt").write_bytes(text.encode())
    found = read_vectors(tmp_path / "glove.txt", {"the", ".", "paris", "absent"}, 2, lowercase)
    return {word: vector.tolist() for word, vector in found.items()}


@pytest.mark.parametrize(
    "text",
    [CLEAN, "7 2\n" + CLEAN, "\ufeff\n" + CLEAN.replace("\n", " \r\n"), CLEAN.replace(" ", "\t")],
)
def test_the_vocabularys_vectors_are_found(tmp_path, text):
    assert read(tmp_path, text) == {"the": [1, 2], ".": [3, 4], "paris": [5, 6]}


def test_case_is_kept_where_the_vocabulary_keeps_it(tmp_path):
    assert read(tmp_path, CLEAN, lowercase=False) == {"the": [1, 2], ".": [3, 4]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("the 1 2 3\n", "task.embedding_size=3"),
        ("", "line 1 is not a word"),
        ("a 1 2\nthe 1\n", "line 2 is not a word and 2"),
        ("a 1 2\nthe 1 2 3\n", "line 2 is not a word and 2"),
        ("a 1 2\nthe 1 nan\n", "line 2 is not a word and 2"),
        ("a 1 2\nthe 1 x\n", "line 2 is not a word and 2"),
    ],
)
def test_bad_files_are_refused(tmp_path, text, message):
    with pytest.raises(SeqexpError, match=message):
        read(tmp_path, text)
