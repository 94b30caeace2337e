"""`dataset=hawkes`: events from a known process, whose loss is reported beside the model's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from seqexp.data.reader import Reader
from seqexp.data.readers.events.codec import EventCodec
from seqexp.data.readers.events.reader import Events
from seqexp.data.readers.events.stand_in import Process, simulate
from seqexp.data.record import Record
from seqexp.settings import Count, Positive, Share


@dataclass(kw_only=True)
class Hawkes(Reader):
    """The settings are described in `conf/dataset/hawkes.yaml`."""

    base_rate: Positive = 0.2
    branching: Share = 0.8
    decay: Positive = 1.0
    end: Positive = 100.0
    train_sequences: Count = 1000
    valid_sequences: Count = 200
    test_sequences: Count = 500

    codec_type = EventCodec
    stand_in = "a simulated Hawkes process"
    generates_data = True

    @property
    def _process(self) -> Process:
        return Process(self.base_rate, self.branching, self.decay, self.end)

    @property
    def _files(self) -> Events:
        return Events(
            root=self.root, marked=False, start="0", end=repr(self.end), time_format="number"
        )

    def sources(self, root: Path) -> list[Path]:
        return self._files.sources(root)

    def read(self, root: Path) -> Iterator[Record]:
        for record in self._files.read(root):
            loss = self._process.time_loss(record.data.times)
            yield replace(record, data=replace(record.data, true_loss=loss))

    def read_inputs(self, path: Path) -> Iterator[Record]:
        return self._files.read_inputs(path)

    def read_stand_in(self) -> Iterator[Record]:
        sizes = self.train_sequences, self.valid_sequences, self.test_sequences
        return simulate(self._process, dict(zip(("train", "valid", "test"), sizes, strict=True)))

    def fit(self, train: Iterable[Record]) -> EventCodec:
        return self._files.fit(train)
