"""How each part of a task hands its inputs to a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork, PackedStep, mask_of
from seqexp.models.backbone import State
from seqexp.models.packed_indices import PackedIndices, Request
from seqexp.models.packing import Packing, offsets_of
from seqexp.models.sequences import PackedSequences, Sequences
from seqexp.training.compilation.graph import Graph

Call = Callable[..., Any]


class Part(ABC):
    """A method of a module, whose first argument has the batch's rows."""

    method = "forward"

    def __init__(self, module: nn.Module, options: dict[str, Any]) -> None:
        self.module: Any = module
        self.eager = getattr(module, self.method)
        self.graph = self.compile(options)

    def compile(self, options: dict[str, Any]) -> Graph:
        return Graph(self.eager, options)

    @abstractmethod
    def run(self, graph: Call, *arguments: Any, **named: Any) -> Any:
        """The method's result from the graph, or None if that cannot give it."""

    @contextmanager
    def running(self, real: int, count: int) -> Iterator[None]:
        """In the block, a call on `real` rows takes the graph for `count`."""

        def call(*arguments: Any, **named: Any) -> Any:
            fits = arguments and len(arguments[0]) == real
            graph = partial(self.graph, real, count)
            result = self.run(graph, *arguments, **named) if fits else None
            return self.eager(*arguments, **named) if result is None else result

        vars(self.module)[self.method] = call
        try:
            yield
        finally:
            del vars(self.module)[self.method]


class TokenwiseEncoder(Part):
    def compile(self, options: dict[str, Any]) -> Graph:
        def encode(fields: Any, results: Any, lengths: Tensor, width: int) -> Any:
            return self.eager(_EncoderBatch(fields, results, lengths, width), None)

        return Graph(encode, options, "The encoder")

    def run(self, graph: Call, batch: Batch, state: State) -> Any:
        works = self.module.forward_host_work()
        results = {getattr(work, "__name__", None): batch.derived(work) for work in works}
        arrays = [array for result in results.values() for array in result.values()]
        if len(results) < len(works) or any(array.shape[:1] != (len(batch),) for array in arrays):
            return None
        return graph(_dense(batch), results, batch.lengths, width=batch.width)


class PaddedBackbone(Part):
    def run(self, graph: Call, x: Tensor, lengths: Tensor, state: State = None) -> Any:
        return graph(x, lengths, state)


class PackedStack(Part):
    """The operations that need the sequences' boundaries run between its graphs.

    Their indices have another shape at each step, and they have their own kernels.
    """

    method = "mix"

    def __init__(self, module: nn.Module, options: dict[str, Any], sequences: int) -> None:
        super().__init__(module, options)
        self._sequences = sequences
        self._requests: set[Request] = set()

    def run(self, graph: Any, x: Tensor, sequences: Sequences, state: State) -> Any:
        packing, spare = sequences.packing, self._sequences - len(sequences.lengths)
        if packing is None or packing.wants_state or state is not None or spare < 1:
            return None
        real, count = graph.args
        filler = np.diff(np.arange(spare + 1) * (count - real) // spare)
        lengths = np.append(packing.lengths, filler)
        (offsets,) = packing.upload([offsets_of(lengths)], x.device)
        filled = Packing(lengths, offsets, packing.upload, wants_state=False)
        uncompiled = _between_graphs()(PackedIndices(filled, self._requests))
        return graph(x, sequences=uncompiled, state=None)[0], None


@cache
def _between_graphs() -> type[PackedSequences]:
    """It is made on first use, since `disable` imports the compiler."""
    names = [name for name in dir(Sequences) if not name.startswith("_")]
    operations = {name: getattr(PackedSequences, name) for name in names}
    disabled = {k: torch.compiler.disable(v) for k, v in operations.items() if callable(v)}
    return type("UncompiledSequences", (PackedSequences,), disabled)


class TokenwiseOutput(Part):
    method = "per_token"

    def compile(self, options: dict[str, Any]) -> Graph:
        return Graph(self.eager, options, "The head")

    def run(self, graph: Call, y: Tensor) -> Any:
        return graph(y)


class TokenLoss(Part):
    method = "loss"

    def compile(self, options: dict[str, Any]) -> Graph:
        return Graph(lambda y, tokens: self.eager(y, _LossBatch(tokens)), options, "The loss")

    def run(self, graph: Call, y: Tensor, batch: Batch) -> Any:
        source = batch.tokens if isinstance(batch, PackedStep) else batch
        shape = len(source), source.width
        names = [name for name, values in _dense(source).items() if values.shape[:2] == shape]
        return graph(y, {name: batch.real(name) for name in names})


def _dense(batch: Batch) -> dict[str, Tensor]:
    """The fields that are not ragged. A ragged one has another shape in each batch."""
    stems = {name: name.removesuffix("_lengths") for name in batch.fields}
    return {name: batch[name] for name, stem in stems.items() if f"{stem}_lengths" not in stems}


@dataclass
class _EncoderBatch:
    """As much of a `Batch` as an encoder's graph can read. Anything else fails its trace."""

    fields: Mapping[str, Tensor]
    results: Mapping[str, dict[Any, Tensor]]
    """Those of each piece of host work, by its name."""
    lengths: Tensor
    width: int

    def __getitem__(self, name: str) -> Tensor:
        return self.fields[name]

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def mask(self) -> Tensor:
        return mask_of(self.lengths, self.width)

    def derived(self, work: HostWork) -> dict[Any, Tensor]:
        return self.results[work.__name__]


@dataclass
class _LossBatch:
    """As much of a `Batch` as the graph of a loss for each token can read."""

    tokens: Mapping[str, Tensor]

    def real(self, name: str) -> Tensor:
        return self.tokens[name]
