"""Traces a task into an ONNX model, whose batch size and length are free."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnx.inliner
import onnx.parser
import torch
from torch import Tensor, nn
from torch.export import Dim

from seqexp.data.pretrained import PretrainedTokens
from seqexp.errors import SeqexpError
from seqexp.export.inputs import TracedBatch, random_inputs, usual_batch
from seqexp.export.operations import LOOPS, OPSET, traceable
from seqexp.export.outputs import output_of
from seqexp.models.backbone import State, map_state
from seqexp.tasks.composed import ComposedTask
from seqexp.tasks.task import Task

_LENGTHS, _LETTERS = (11, 4, 9, 7, 11), 6
"""Of the example that is traced."""
_BATCH, _TIME, _PAST = Dim("batch"), Dim("time", min=3), Dim("past")
"""PyTorch refuses a trace that holds for only some of their sizes. It takes no size to be 1, not
even `time - 1`, so the smallest sizes are left to verification."""


class Graph(nn.Module):
    """A task from named inputs and a flat state to its output and the next state.

    Attributes:
        state_axes: The free axes of each tensor of the state, by its name.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        if not isinstance(task, ComposedTask):
            raise SeqexpError(
                f"{type(task).__name__} is a task of your own, whose inputs and output are unknown."
            )
        if isinstance(task.codec.declare_input(), PretrainedTokens):
            raise SeqexpError(
                "model=pretrained is a Hugging Face model, each kind of which needs its own export."
            )
        self.task, self.output = task, output_of(task.head)
        self.streams = task.carries_state and self.output.per_token
        self._state, longer = self._state_after(13), self._state_after(14)
        self.state_axes: dict[str, dict[int, Any]] = {}
        for index, (one, other) in enumerate(zip(_flat(self._state), _flat(longer), strict=True)):
            growing = {d: _PAST for d in range(one.ndim) if one.shape[d] != other.shape[d]}
            self.state_axes[f"state_{index}"] = {0: _BATCH} | growing

    @torch.no_grad()
    def _state_after(self, tokens: int) -> State:
        batch = usual_batch(random_inputs(self.task, [tokens] * len(_LENGTHS), _LETTERS))
        y, _, state = self.task(batch, None)
        if self.output.per_token and y.shape[1] != tokens:
            raise SeqexpError("The model subsamples, and a graph has one output for each token.")
        return state if self.streams else None

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        parts = (inputs[name] for name in self.state_axes)
        before = map_state(lambda _: next(parts), self._state)
        batch = TracedBatch({k: v for k, v in inputs.items() if k not in self.state_axes})
        output, after = self.output(self.task, batch, before)
        return [output, *_flat(after if self.streams else None)]

    def to_onnx(self) -> onnx.ModelProto:
        arrays = random_inputs(self.task, _LENGTHS, _LETTERS)
        inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
        axes = {name: {0: _BATCH, 1: _TIME} for name in inputs} | {"lengths": {0: _BATCH}}
        if "characters" in axes:
            axes["characters"][2] = Dim("letters")
        for name, part in zip(self.state_axes, _flat(self._state), strict=True):
            inputs[name] = part.contiguous().clone()
        shapes = (axes | self.state_axes,)
        with _quiet():
            with traceable(), torch.no_grad():
                program = torch.export.export(self.eval(), (inputs,), dynamic_shapes=shapes)
            converted: Any = torch.onnx.export(
                program,
                input_names=list(inputs),
                output_names=[self.output.name, *(f"next_{name}" for name in self.state_axes)],
                dynamic_shapes=shapes,
                opset_version=OPSET,
                verbose=False,
            )
        model = converted.model_proto
        for node in model.graph.node:
            node.ClearField("metadata_props")  # Its stack trace has this machine's paths.
        model.functions.extend(map(onnx.parser.parse_function, LOOPS))
        return onnx.inliner.inline_local_functions(model)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that no model here uses."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _flat(state: State) -> list[Tensor]:
    parts: list[Tensor] = []
    map_state(parts.append, state)
    return parts
