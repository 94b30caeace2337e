"""Gathering a stream's items into lists of a bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from seqexp.errors import SeqexpError

T = TypeVar("T")


def chunked(items: Iterable[T], size_of: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Consecutive items, in lists that end once their sizes add up to `limit`."""
    chunk: list[T] = []
    size = 0
    try:
        for item in items:
            chunk.append(item)
            size += size_of(item)
            if size >= limit:
                yield chunk
                chunk = []
                size = 0
    except SeqexpError:
        # A prediction is still made for the items before a faulty one.
        if chunk:
            yield chunk
        raise
    if chunk:
        yield chunk
