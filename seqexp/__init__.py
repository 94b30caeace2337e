"""Experiments on variable-length sequences, with batching as a variable.

Tensor shapes in docstrings use one legend: B rows, T tokens in a row, N real tokens in a
batch, D input features, H hidden units, V vocabulary entries, L labels in a row.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from seqexp.utils import started as _started  # noqa: F401
from seqexp.utils.cublas import choose_workspace

if TYPE_CHECKING:
    from seqexp import kinds, readers
    from seqexp.batching.batch import Batch
    from seqexp.batching.bucketed import Bucketed
    from seqexp.batching.chunked import Chunked
    from seqexp.batching.packed import Packed
    from seqexp.batching.padded import Padded
    from seqexp.batching.sampler import BatchSampler
    from seqexp.batching.stateful import Stateful
    from seqexp.data.codec import Codec
    from seqexp.data.corpus import Example
    from seqexp.data.reader import Reader
    from seqexp.data.record import Record
    from seqexp.errors import SeqexpError
    from seqexp.library.carry import Carry
    from seqexp.library.corpus import corpus
    from seqexp.library.fit import fit
    from seqexp.library.loader import Loader
    from seqexp.library.model import Model, load
    from seqexp.library.windows import backward_in_windows
    from seqexp.loggers.logger import Logger
    from seqexp.metrics.metric import Metric
    from seqexp.models.aux_losses import log_value
    from seqexp.models.backbone import Backbone
    from seqexp.models.block import Mixer
    from seqexp.models.dropout import Dropout
    from seqexp.models.packing import Packing
    from seqexp.tasks.encoders.encoder import Encoder
    from seqexp.tasks.heads.head import SequenceHead, TokenHead
    from seqexp.tasks.protocols import Baseline
    from seqexp.tasks.task import SequenceTask, TokenTask
    from seqexp.training.callback import Callback

choose_workspace()

__all__ = [
    "Backbone",
    "Baseline",
    "Batch",
    "BatchSampler",
    "Bucketed",
    "Callback",
    "Carry",
    "Chunked",
    "Codec",
    "Dropout",
    "Encoder",
    "Example",
    "Loader",
    "Logger",
    "Metric",
    "Mixer",
    "Model",
    "Packed",
    "Packing",
    "Padded",
    "Reader",
    "Record",
    "SeqexpError",
    "SequenceHead",
    "SequenceTask",
    "Stateful",
    "TokenHead",
    "TokenTask",
    "backward_in_windows",
    "corpus",
    "fit",
    "kinds",
    "load",
    "log_value",
    "readers",
]

# Each is imported on first use, so that the command line answers at once.
_LAZY = {
    "Backbone": "models.backbone",
    "Baseline": "tasks.protocols",
    "Batch": "batching.batch",
    "BatchSampler": "batching.sampler",
    "Bucketed": "batching.bucketed",
    "Callback": "training.callback",
    "Carry": "library.carry",
    "Chunked": "batching.chunked",
    "Codec": "data.codec",
    "Dropout": "models.dropout",
    "Encoder": "tasks.encoders.encoder",
    "Example": "data.corpus",
    "Loader": "library.loader",
    "Logger": "loggers.logger",
    "Metric": "metrics.metric",
    "Mixer": "models.block",
    "Model": "library.model",
    "Packed": "batching.packed",
    "Packing": "models.packing",
    "Padded": "batching.padded",
    "Reader": "data.reader",
    "Record": "data.record",
    "SeqexpError": "errors",
    "SequenceHead": "tasks.heads.head",
    "SequenceTask": "tasks.task",
    "Stateful": "batching.stateful",
    "TokenHead": "tasks.heads.head",
    "TokenTask": "tasks.task",
    "backward_in_windows": "library.windows",
    "corpus": "library.corpus",
    "fit": "library.fit",
    "load": "library.model",
    "log_value": "models.aux_losses",
}


# A type checker that saw this would accept any misspelled name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("kinds", "readers"):
            return import_module(f"seqexp.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'seqexp' has no attribute {name!r}")
        return getattr(import_module(f"seqexp.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
