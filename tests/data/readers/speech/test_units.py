import re
from collections import Counter

import pytest

from seqexp.data.readers.speech.units import choose_unit


def zipf(total, types):
    return Counter({f"w{rank}": max(1, total // (10 * rank)) for rank in range(1, types + 1)})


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
