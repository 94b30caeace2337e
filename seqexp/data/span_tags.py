"""The notations in which tags mark spans: B-PER, B_PER, PER-B, PER, and CoNLL-2012's brackets."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import partial

Notation = Callable[[Sequence[str]], list[str]]
"""From a sentence's tags to the same in BIOES, spelled as `O` and `B-PER` are."""

_OUTSIDE = ("O", "o", "0", "-", "_")
_PREFIXED = re.compile(r"(?P<role>[BIESLUM])(-(?P<type>.+))?")
_OTHERS = (
    re.compile(r"(?P<role>[BIESLUM])[-_:./ ](?P<type>.+)", re.IGNORECASE),
    re.compile(r"(?P<type>.+)[-_:./ ](?P<role>[BIESLUM])", re.IGNORECASE),
)
_BRACKETED = re.compile(r"(\((?P<type>[^()*]+))?\*?(?P<end>\))?")
_AS_BIOES = str.maketrans("LUM", "ESI")


def notation_of(tags: Collection[str]) -> Notation | None:
    """The notation that a set of tags follows, in IOB1, BIO, IOE, BIOES, BILOU or BMES, if any."""
    inside = set(tags) - set(_OUTSIDE)
    untyped = any(set(scheme) <= set(tags) for scheme in ("BI", "IO", "BME"))
    if all(map(_PREFIXED.fullmatch, inside)) and (untyped or any("-" in tag for tag in inside)):
        return partial(_from_affixes, _PREFIXED)
    for pattern in _OTHERS:
        matches = list(filter(None, map(pattern.fullmatch, inside)))
        if len(matches) == len(inside) and any(match["role"] in "BIbi" for match in matches):
            return partial(_from_affixes, pattern)
    if "*" in inside and len(inside) > 1 and all(map(_BRACKETED.fullmatch, inside)):
        return _from_brackets
    # Parts of speech of one letter may have an O too, as those of tweets do.
    plain = [tag for tag in inside if len(tag) > 1 and not any(p.fullmatch(tag) for p in _OTHERS)]
    if "O" in tags and len(plain) == len(inside) > 0:
        return _from_types
    return None


def stray_tags(tags: Collection[str]) -> list[str]:
    """The tags that mark no span, where most of the tags do."""
    for pattern in () if notation_of(tags) else (_PREFIXED, *_OTHERS):
        stray = [tag for tag in tags if tag not in _OUTSIDE and not pattern.fullmatch(tag)]
        if 2 * len(stray) < len(tags) and span_types(set(tags) - set(stray)):
            return stray
    return []


def span_types(tags: Collection[str]) -> set[str]:
    """The named types of span that a set of tags marks, such as PER."""
    notation = notation_of(tags)
    return {notation([tag])[0][2:] for tag in tags} - {""} if notation else set()


def _from_affixes(pattern: re.Pattern[str], tags: Sequence[str]) -> list[str]:
    """A tag that does not follow the pattern, as one that training lacks may not, stays."""

    def respelled(tag: str) -> str:
        match = pattern.fullmatch(tag)
        if match is None:
            return "O" if tag in _OUTSIDE else tag
        return f"{match['role'].upper().translate(_AS_BIOES)}-{match['type'] or ''}"

    return list(map(respelled, tags))


def _from_types(tags: Sequence[str]) -> list[str]:
    """Without prefixes, a span is a run of words with one tag."""
    return ["O" if tag in _OUTSIDE else f"I-{tag}" for tag in tags]


def _from_brackets(tags: Sequence[str]) -> list[str]:
    """`(PER*` opens a span and `*)` closes it. `(PER)` is a span of one word."""
    respelled = []
    open_type = None
    for tag in tags:
        match = _BRACKETED.fullmatch(tag)
        opened, ends = (match["type"], match["end"]) if match else (None, None)
        open_type = opened or open_type
        role = ("S" if ends else "B") if opened else ("E" if ends else "I")
        respelled.append(f"{role}-{open_type}" if open_type else "O")
        if ends:
            open_type = None
    return respelled
