"""The error that users see as a message, without a traceback."""

import difflib
import re
from collections.abc import Iterable

_REGULAR_PLURAL = re.compile(r"^((?:\S+ )?[a-z]{2,})(?<![su])(?<!ie|se)s\b")


class SeqexpError(ValueError):
    """Bad input or settings. The message names the cause, the place and the fix."""


class Diverged(SeqexpError):
    """Training stopped because its loss exploded, or is not finite."""


def some(names: Iterable[object], limit: int = 5) -> str:
    """List the first few names, and count the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(count: int, things: str) -> str:
    """As in "2 test sequences" and "1 test sequence". The noun is the first or second word."""
    return f"{count:,} " + (_REGULAR_PLURAL.sub(r"\1", things) if count == 1 else things)


def alternatives(wrong: str, known: Iterable[str]) -> str:
    """Say what could stand in place of an unknown name."""
    names = sorted(name for name in known if name != wrong)
    folded = {name.casefold(): name for name in names}
    close = difflib.get_close_matches(wrong.casefold(), folded, n=1)
    return f"Did you mean {folded[close[0]]}?" if close else f"Choose from: {', '.join(names)}."
