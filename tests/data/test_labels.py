from collections import Counter

from seqexp.data.labels import key_of, rank_of, tally


def test_spellings_are_merged_and_counted():
    notes = Counter()
    counts = tally(["low", "10", "Low", "2.0", "low", "2", "\uff12\uff0e\uff10"], notes)
    assert list(counts.items()) == [("2", 3), ("10", 1), ("low", 3)]
    assert notes.total() == 3


def test_codes_are_not_numbers():
    codes = ["12345678901234567", "12345678901234568", "1_0", "inf", "nan"]
    assert list(map(key_of, codes)) == codes


def test_an_order_outranks_a_number():
    assert [rank_of(label, None) for label in ("2.5", "high")] == [2.5, None]
    assert [rank_of(label, ["low", "9", "High"]) for label in ("9.0", "high", "x")] == [2, 3, None]
