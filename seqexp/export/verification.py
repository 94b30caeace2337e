"""Holds an ONNX model to seqexp's own outputs, at sizes that its trace did not see."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from onnxruntime import InferenceSession, SessionOptions

from seqexp.errors import SeqexpError
from seqexp.export.description import signature
from seqexp.export.graph import Graph
from seqexp.export.inputs import random_inputs, usual_batch
from seqexp.tasks.task import Task

TOLERANCE = 1e-4

Pieces = Sequence[Sequence[int]]
"""The rows' lengths in each call."""

_WHOLE = [[1]], [[2, 1]], [[300, 37, 1]]
_STREAMED = [[1], [1], [3]], [[1, 1], [70, 70], [1, 1], [200, 200], [30, 2]]
_STREAMED_WITH_PADDING = [[5, 1, 2], [1, 70, 33], [20, 20, 3]]


def verified_onnx(task: Task) -> tuple[bytes, dict[str, Any]]:
    """The bytes of `model.onnx`, and what `model.json` says of them."""
    options = SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        graph = Graph(task)
        model = graph.to_onnx().SerializeToString()
        session = InferenceSession(model, options, ["CPUExecutionProvider"])
        return model, _verify(graph, session)
    except SeqexpError:
        raise
    except Exception as error:  # A user's code, the exporter and the runtime may raise anything.
        cause = " ".join(str(error.__cause__ or error).split())[:500]
        raise SeqexpError(
            f"Tracing or running the graph raised {type(error).__name__}: {cause}\nCode of your "
            "own must take one path for all sizes and values, as docs/export.md describes."
        ) from error


def _verify(graph: Graph, session: InferenceSession) -> dict[str, Any]:
    greatest = 0.0
    for pieces in (*_WHOLE, *(_STREAMED if graph.streams else ())):
        found = difference(graph, session, pieces)
        if not found <= TOLERANCE:
            lengths = " and then ".join(map(str, pieces))
            raise SeqexpError(
                f"Under ONNX Runtime the graph differs from seqexp by {found:.2g}, on rows of the "
                f"lengths {lengths}. The limit is {TOLERANCE:g}."
            )
        greatest = max(greatest, found)
    pads = graph.streams and difference(graph, session, _STREAMED_WITH_PADDING) <= TOLERANCE
    facts = {"streams": graph.streams, "streams_with_padding": pads, "difference": greatest}
    return signature(session, len(graph.state_axes)) | facts | {"decoding": graph.output.decoding}


@torch.no_grad()
def difference(graph: Graph, session: InferenceSession, pieces: Pieces) -> float:
    """Between the graph on random pieces, and seqexp on the whole rows that they make up.

    It is relative where an output is greater than its unit.
    """
    rows = len(pieces[0])
    inputs = [random_inputs(graph.task, piece, rows**2, seed) for seed, piece in enumerate(pieces)]
    expected = graph.output(graph.task, usual_batch(*inputs), None)[0].numpy()

    state, outputs = {}, []
    for part in signature(session, len(graph.state_axes))["state"]:
        shape = [{"batch": rows, "past": 0}.get(size, size) for size in part["shape"]]
        state[part["name"]] = np.zeros(shape, part["type"])
    for piece in inputs:
        output, *after = session.run(None, piece | state)
        outputs.append(output)
        state = dict(zip(state, after, strict=True))

    found, lengths = np.hstack(outputs), np.array(pieces)
    if graph.output.per_token:
        found = found[np.hstack([_real(piece) for piece in lengths])]
        expected = expected[_real(lengths.sum(axis=0))]
    return float(np.max(abs(found - expected) / np.maximum(graph.output.unit, abs(expected))))


def _real(lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.max()) < lengths[:, None]
