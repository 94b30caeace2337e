import json
import os
import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.readers.speech.units import choose_unit
from seqexp.data.subwords import Subwords
from seqexp.data.text_normalisation import TEXT_STEPS, normalise_text
from tests import harness


def zipf(total, types):
    return Counter({f"w{rank}": max(1, total // (10 * rank)) for rank in range(1, types + 1)})


def test_subwords_merge_what_is_frequent_and_keep_every_character():
    subwords = Subwords.train(Counter(low=5, lower=2, é=1), 12)
    assert subwords.split("low lower lows") == [" low", " lower", " low", "s"]
    assert len(subwords.pieces(["lower", "é"])) == 12
    text = "▁x 日本語 <unk> é low"
    assert "".join(Subwords(json.loads(json.dumps(subwords.merges))).split(text)) == f" {text}"
    with pytest.raises(SeqexpError, match=r"4 different characters.*dataset\.bpe_size"):
        Subwords.train(Counter(low=5), 3)


def test_ties_between_pairs_do_not_depend_on_the_order_or_the_process():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefg"), 5)) for _ in range(200)]
    merges = Subwords.train(Counter(words), 80).merges
    code = (
        "import sys, json, collections; from seqexp.data.subwords import Subwords; "
        "print(json.dumps(Subwords.train(collections.Counter(sys.argv[1:]), 80).merges))"
    )
    environment = os.environ | harness.subprocess_environment() | {"RAYON_NUM_THREADS": "3"}
    printed = subprocess.check_output([sys.executable, "-c", code, *words[::-1]], env=environment)
    assert len(merges) == 72
    assert json.loads(printed) == merges


@pytest.mark.parametrize(
    ("words", "unit", "reason"),
    [
        (Counter(yes=60, no=39, what=1), "word", "closed"),
        (Counter(yes=60, no=38, what=1, eh=1), "char", "2.0% of later words"),
        (Counter({f"w{n}": 7 for n in range(5000)}), "char", "large.*too little text"),
        (zipf(10_000_000, 90_000), "bpe", "large.*enough text"),
        (Counter({chr(0x4E00 + n): 1000 for n in range(3000)}), "char", "characters are many"),
    ],
)
def test_the_unit_suits_the_corpus(words, unit, reason):
    chosen, why = choose_unit(words, 500)
    assert chosen == unit
    assert re.search(reason, why)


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
