import json
import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data.subwords import Subwords
from tests import harness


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
