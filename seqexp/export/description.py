"""The contents of `model.json`."""

from typing import TYPE_CHECKING, Any

from seqexp.data.codec import Codec
from seqexp.data.readers.speech.codec import SpeechCodec
from seqexp.data.readers.speech.features import HOP_SECONDS, WINDOW_SECONDS

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, NodeArg


def preprocessing(codec: Codec, dataset: dict[str, Any]) -> dict[str, Any]:
    """The codec's fields, and the settings and constants that it does not store."""
    more = {"missing": dataset["missing"]} if "missing" in dataset else {}
    if isinstance(codec, SpeechCodec):
        more = {"window_seconds": WINDOW_SECONDS, "hop_seconds": HOP_SECONDS}
        more["stacked"] = codec.stacked
    return more | codec.stored()


def signature(session: "InferenceSession", state_size: int) -> dict[str, Any]:
    """The names, NumPy types and shapes of the inputs, the output and the state."""
    inputs = list(map(_described, session.get_inputs()))
    output, *after = session.get_outputs()
    first = len(inputs) - state_size
    state = [{**part, "next": n.name} for part, n in zip(inputs[first:], after, strict=True)]
    return {"inputs": inputs[:first], "output": _described(output), "state": state}


def _described(tensor: "NodeArg") -> dict[str, Any]:
    kind = tensor.type.removeprefix("tensor(").removesuffix(")")
    dtype = {"float": "float32", "double": "float64"}.get(kind, kind)
    return {"name": tensor.name, "type": dtype, "shape": tensor.shape}
