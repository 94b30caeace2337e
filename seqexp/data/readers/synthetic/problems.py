"""Each problem draws a sequence of symbols, and gives the answers to any such sequence."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from itertools import accumulate
from random import Random
from typing import ClassVar, TypeVar

from seqexp.errors import SeqexpError

T = TypeVar("T")

BLANK, ASK = ".", "?"


class Problem(ABC):
    """A sequence has `items` things to remember, or as many as fit at `item_length` tokens each."""

    alphabet: list[str]
    items: int
    item_length: ClassVar[int]

    def fitting(self, length: int) -> int:
        return min(self.items, length // self.item_length)

    @abstractmethod
    def draw(self, length: int, random: Random) -> list[str]: ...

    @abstractmethod
    def answers(self, tokens: Sequence[str]) -> list[str | None]:
        """One for each token, which is None where nothing is asked."""

    def prefix_answers(self, tokens: Sequence[str]) -> list[str | None]:
        """Also those of every prefix, which differ only where the end is what is asked."""
        return self.answers(tokens)


class Parity(Problem):
    """The last bit's answer is the sum of all the bits, modulo 2."""

    item_length = 1

    def __init__(self) -> None:
        self.items, self.alphabet = 1, ["0", "1"]

    def draw(self, length: int, random: Random) -> list[str]:
        return _choices(self.alphabet, length, random)

    def answers(self, tokens: Sequence[str]) -> list[str | None]:
        return [*[None] * (len(tokens) - 1), str(tokens.count("1") % 2)]

    def prefix_answers(self, tokens: Sequence[str]) -> list[str | None]:
        return [str(total % 2) for total in accumulate(map(int, tokens))]


class Recall(Problem):
    """Pairs of a key and a value, and then each key again, among blanks. Its value is asked."""

    item_length = 3

    def __init__(self, items: int, symbols: int) -> None:
        if items > symbols:
            raise SeqexpError(f"items={items} pairs need as many different keys, and {symbols=}.")
        self.items, self.keys, self.values = items, _named("k", symbols), _named("v", symbols)
        self.alphabet = [BLANK, *self.keys, *self.values]

    def draw(self, length: int, random: Random) -> list[str]:
        keys = _sample(self.keys, items := self.fitting(length), random)
        # Values may repeat, so that no answer can be found by elimination.
        pairs = zip(keys, _choices(self.values, items, random), strict=True)
        queries = _among_blanks(_sample(keys, items, random), length - 2 * items, random)
        return [*(symbol for pair in pairs for symbol in pair), *queries]

    def answers(self, tokens: Sequence[str]) -> list[str | None]:
        known: dict[str, str] = {}
        answers = []
        for token, following in zip(tokens, [*tokens[1:], BLANK], strict=True):
            answers.append(known.get(token))
            if token[0] == "k" and token not in known:
                if following[0] != "v":
                    raise SeqexpError(f"the first {token} has no value after it")
                known[token] = following
        return answers


class Copy(Problem):
    """Values among blanks, and then a marker for each, at which they are asked in order."""

    item_length = 2

    def __init__(self, items: int, symbols: int) -> None:
        self.items, self.values = items, _named("v", symbols)
        self.alphabet = [BLANK, ASK, *self.values]

    def draw(self, length: int, random: Random) -> list[str]:
        values = _choices(self.values, items := self.fitting(length), random)
        return [*_among_blanks(values, length - items, random), *[ASK] * items]

    def answers(self, tokens: Sequence[str]) -> list[str | None]:
        waiting: deque[str] = deque()
        answers = []
        for token in tokens:
            if token == ASK and not waiting:
                raise SeqexpError(f"a {ASK} has no value left to copy")
            answers.append(waiting.popleft() if token == ASK else None)
            if token not in (BLANK, ASK):
                waiting.append(token)
        return answers


def _named(letter: str, count: int) -> list[str]:
    return [f"{letter}{number}" for number in range(count)]


def below(bound: int, random: Random) -> int:
    """Of a generator's methods, Python keeps only `random` the same between versions."""
    return int(random.random() * bound)


def _choices(options: Sequence[T], count: int, random: Random) -> list[T]:
    return [options[below(len(options), random)] for _ in range(count)]


def _sample(options: Sequence[T], count: int, random: Random) -> list[T]:
    """Without repeats, in random order."""
    chosen: dict[T, None] = {}
    while len(chosen) < count:
        chosen[options[below(len(options), random)]] = None
    return list(chosen)


def _among_blanks(symbols: list[str], length: int, random: Random) -> list[str]:
    """The symbols at random places, in their order."""
    places = dict(zip(sorted(_sample(range(length), len(symbols), random)), symbols, strict=True))
    return [places.get(place, BLANK) for place in range(length)]
