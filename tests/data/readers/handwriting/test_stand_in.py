from collections import defaultdict
from string import ascii_lowercase

import numpy as np

from seqexp.data.readers.handwriting.stand_in import letter, lettered_lines


def test_every_split_has_all_the_letters_and_writers_of_its_own():
    characters, splits = defaultdict(set), defaultdict(set)
    for record in lettered_lines():
        characters[record.split].update(record.data.text)
        splits[record.group].add(record.split)
        assert record.data.text == record.data.text.strip()
    assert list(characters.values()) == [set(ascii_lowercase + " ")] * 3
    assert {len(own) for own in splits.values()} == {1}


def test_writers_differ_in_slant_and_size_and_lines_only_by_jitter():
    def stem(writer, line):
        (top, bottom), *_ = letter("l", writer, line)
        return top - bottom

    one = np.array([stem("w", str(line)) for line in range(30)])
    many = np.array([stem(str(writer), "line") for writer in range(30)])
    assert (many[:, 1] < 0).all()
    assert (one.std(axis=0) > 0.05).all()
    assert (many.std(axis=0) > 4 * one.std(axis=0)).all()
