import pytest

from seqexp.data.text_normalisation import TEXT_STEPS, normalise_text


@pytest.mark.parametrize(
    ("text", "normalised"),
    [
        ("\u201cDon\u2019t,\u201d she said\u2014'twice'.", "don't she said twice"),
        ("Well-known: 3.5% of \ufb01ve [NOISE] <unk>!", "well known 3.5% of five [noise] <unk>"),
        (
            "[noise][laughter] yes,[noise]no (<NO_ISE>)",
            "[noise] [laughter] yes [noise] no <no_ise>",
        ),
        ("<s> a[b] </s>", "<s> a [b] </s>"),
        ("l\u02bcun l\u2019un l`un", "l'un l'un l'un"),
        ("İyi Straße, col·legi", "iyi straße col·legi"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("مَرْحَبًا، می\u200cروم؟", "مَرْحَبًا می\u200cروم"),
        ("你好\uff0c世界。コーヒー、です", "你好世界コーヒーです"),
        ("e\u0301te\u0301 co\u00adop ...", "été coop"),
    ],
)
def test_text_normalisation(text, normalised):
    assert normalise_text(text, TEXT_STEPS) == normalised


def test_each_step_of_text_normalisation_stands_alone():
    steps = [normalise_text("\ufb01 A,", [step]) for step in TEXT_STEPS]
    assert steps == ["fi A,", "\ufb01 a,", "\ufb01 A"]
