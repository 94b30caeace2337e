from collections import Counter, defaultdict

from seqexp.data.readers.speech.stand_in import recordings, strings
from seqexp.data.readers.text.stand_in import address_lines


def test_no_recording_is_in_two_splits_and_strings_are_shaped_like_tidigits():
    frames, digits = recordings()
    splits_of, sizes = defaultdict(set), Counter()
    for split, parts in strings(digits, train=1200):
        sizes[len(parts)] += 1
        for part in parts:
            splits_of[frames[part].tobytes()].add(split)
    assert Counter(map(tuple, splits_of.values())) == {
        ("train",): 2400,
        ("valid",): 300,
        ("test",): 300,
    }
    assert sorted(sizes) == [1, 2, 3, 4, 5, 7]


def test_no_address_is_in_two_splits():
    pairs = {(record.id.split(":")[0], record.split) for record in address_lines()}
    assert len(pairs) == len(dict(pairs))
    assert {split for _, split in pairs} == {"train", "valid", "test"}
