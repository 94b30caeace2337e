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
        """An answer for each token, or None where nothing is asked."""

    def prefix_answers(self, tokens: Sequence[str]) -> list[str | None]:
        """The answers to every prefix too. They differ only if the end is what is asked."""
        return self.answers(tokens)


class Parity(Problem):
    """The last bit's answer is the sum of all the bits, modulo 2."""

    item_length = 1

    def __init__(self) -> None:
        self.items = 1
        self.alphabet = ["0", "1"]

    def draw(self, length: int, random: Random) -> list[str]:
        return _choices(self.alphabet, length, random)

    def answers(self, tokens: Sequence[str]) -> list[str | None]:
        unasked: list[str | None] = [None] * (len(tokens) - 1)
        return [*unasked, str(tokens.count("1") % 2)]

    def prefix_answers(self, tokens: Sequence[str]) -> list[str | None]:
        return [str(total % 2) for total in accumulate(map(int, tokens))]


class Recall(Problem):
    """Pairs of a key and a value, and then each key again, among blanks. Its value is asked."""

    item_length = 3

    def __init__(self, items: int, symbols: int) -> None:
        if items > symbols:
            raise SeqexpError(f"items={items} pairs need as many different keys, and {symbols=}.")
        self.items = items
        self.keys = _named("k", symbols)
        self.values = _named("v", symbols)
        self.alphabet = [BLANK, *self.keys, *self.values]

    def draw(self, length: int, random: Random) -> list[str]:
        items = self.fitting(length)
        keys = _sample(self.keys, items, random)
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
        self.items = items
        self.values = _named("v", symbols)
        self.alphabet = [BLANK, ASK, *self.values]

    def draw(self, length: int, random: Random) -> list[str]:
        items = self.fitting(length)
        values = _choices(self.values, items, random)
        return _among_blanks(values, length - items, random) + [ASK] * items

    def answers(self, tokens: Sequence[str]) -> list[str | None]:
        waiting: deque[str] = deque()
        answers = []
        for token in tokens:
            if token == ASK and not waiting:
                raise SeqexpError(f"a {ASK} has no value left to copy")
            answers.append(waiting.popleft() if token == ASK else None)
            if token[0] == "v":
                waiting.append(token)
        return answers


class Delayed(Copy):
    """The values come first and their markers last, with noise between them."""

    def __init__(self, items: int, symbols: int) -> None:
        super().__init__(items, symbols)
        self.noise = _named("n", symbols)
        self.alphabet = [ASK, *self.values, *self.noise]

    def draw(self, length: int, random: Random) -> list[str]:
        items = self.fitting(length)
        values = _choices(self.values, items, random)
        return values + _choices(self.noise, length - 2 * items, random) + [ASK] * items


def _named(letter: str, count: int) -> list[str]:
    return [f"{letter}{number}" for number in range(count)]


def below(bound: int, random: Random) -> int:
    """Of a generator's methods, Python keeps only `random` the same between versions."""
    return int(random.random() * bound)


def _choices(options: Sequence[T], count: int, random: Random) -> list[T]:
    return [options[below(len(options), random)] for _ in range(count)]


def _sample(options: Sequence[T], count: int, random: Random) -> list[T]:
    """Different options, in random order."""
    chosen: dict[T, None] = {}
    while len(chosen) < count:
        chosen[options[below(len(options), random)]] = None
    return list(chosen)


def _among_blanks(symbols: list[str], length: int, random: Random) -> list[str]:
    """The symbols at random positions, in their order."""
    tokens = [BLANK] * length
    positions = sorted(_sample(range(length), len(symbols), random))
    for position, symbol in zip(positions, symbols, strict=True):
        tokens[position] = symbol
    return tokens
