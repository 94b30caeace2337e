import pytest

from seqexp.data.readers.documents.codec import sentences


def spelled(text, breaks="line", language="en"):
    return [(number, " ".join(words)) for number, words in sentences(text, breaks, language)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Isn't it Jo's, at 3.50?", "Is n't it Jo 's , at 3.50 ?"),
        ("Isn\u2019t\u00a0it \u201cso\u201d\u200b", 'Is n\'t it " so "'),
        ("cafe\u0301 हिन्दी", "caf\u00e9 हिन्दी"),
        ("你好ok", "你 好 ok"),
    ],
)
def test_words(text, words):
    assert spelled(text) == [(0, words)]


def test_an_abbreviation_ends_no_sentence():
    assert spelled("Dr. Li left. We stayed") == [(0, "Dr . Li left ."), (0, "We stayed")]


def test_the_language_chooses_the_rules():
    text = "Am 3. Oktober kam er."
    assert (len(spelled(text)), len(spelled(text, language="de"))) == (2, 1)


@pytest.mark.parametrize(
    ("breaks", "expected"),
    [
        ("line", [(0, "It was"), (1, "late ."), (2, "We left .")]),
        ("blank_line", [(0, "It was late ."), (1, "We left .")]),
        ("none", [(0, "It was late ."), (0, "We left .")]),
    ],
)
def test_paragraphs_are_numbered_without_gaps(breaks, expected):
    assert spelled("\nIt was\r\nlate.\n \n\n\u200b\nWe left.\n", breaks) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [("ดีมากOK 20", "ดี ม า ก OK 20"), ("ສະບາຍດີ", "ສ ະ ບ າ ຍ ດີ"), ("हिन्दी है", "हिन्दी है")],
)
def test_scripts_without_spaces_are_cut_into_letters_with_their_marks(text, words):
    assert spelled(text) == [(0, words)]
