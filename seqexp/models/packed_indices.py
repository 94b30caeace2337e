"""The indices that operations on packed sequences work out on the host, and read on the device."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from seqexp.models.packing import Packing
from seqexp.models.selection import HostIndices, Indices

Request = tuple[Callable[..., HostIndices], tuple[Hashable, ...]]
"""A function of a `Packing`, and its further arguments."""


class PackedIndices:
    """Makes each set of indices once in a pass, when an operation asks for it.

    Args:
        requests: What the model's last pass asked for, which now takes one upload. This pass's
            requests then take their place.
    """

    def __init__(self, packing: Packing, requests: set[Request]) -> None:
        self.packing = packing
        self._ready = self._uploaded(frozenset(requests)) if requests else {}
        self._requests = requests
        requests.clear()

    def __call__(self, work: Callable[..., HostIndices], *arguments: Hashable) -> Indices:
        """`work(packing, *arguments)` on the device."""
        request = work, arguments
        if request not in self._ready:
            self._ready |= self._uploaded(frozenset([request]))
        self._requests.add(request)
        return self._ready[request]

    def _uploaded(self, requests: frozenset[Request]) -> dict[Request, dict[Any, Any]]:
        found: dict[Request, dict[Any, Any]] = {request: {} for request in requests}
        for (request, name), indices in self.packing.derived(_Together(requests)).items():
            found[request][name] = indices
        return found


@dataclass(frozen=True)
class _Together:
    requests: frozenset[Request]

    def __call__(self, packing: Packing) -> HostIndices:
        return {
            ((work, arguments), name): indices
            for work, arguments in self.requests
            for name, indices in work(packing, *arguments).items()
        }
