"""`predict` and streams against plain loops of the same size, and CTC's growth with the length."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import numpy as np
import soundfile
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn

import seqexp
from benchmarks.timing import Row, Setup, against_first
from seqexp.library.stream import Stream
from seqexp.training.memory import PeakMemory

RATE, CHUNK = 8000, 800
FEATURES, CLASSES, SIZE = 12, 9, 64


class PlainClassifier(nn.Module):
    """Standardises, runs the arrays of each length together, and names the classes."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(FEATURES, SIZE, batch_first=True)
        self.output = nn.Linear(2 * SIZE, CLASSES)

    @torch.inference_mode()
    def forward(self, arrays: list[np.ndarray]) -> list[dict[str, object]]:
        by_length, answers = defaultdict(list), {}
        for index, array in enumerate(arrays):
            by_length[len(array)].append(index)
        for indices in by_length.values():
            x = torch.from_numpy(np.stack([arrays[i] for i in indices])).to(self.output.bias)
            y, _ = self.lstm((x - 0.1) * 2)
            probs = self.output(torch.cat([y.mean(dim=1), y[:, -1]], dim=1)).softmax(dim=1)
            rows = zip(indices, probs.argmax(dim=1).tolist(), probs.tolist(), strict=True)
            for index, best, row in rows:
                answers[index] = {"prediction": best, "probabilities": dict(enumerate(row))}
        return [answers[index] for index in range(len(arrays))]


class PlainRecogniser(nn.Module):
    """Log-mels, stacked frames, an LSTM and greedy CTC, with no word times and no probability."""

    def __init__(self, model: seqexp.Model) -> None:
        super().__init__()
        codec, layers = model.module.codec, model.module.backbone.layers
        self.stacked, self.stride, self.symbols = codec.stacked, codec.stride, codec.symbols
        self.lstm = nn.LSTM(codec.input_size, layers[0].hidden_size, len(layers))
        self.output = nn.Linear(layers[0].hidden_size, len(self.symbols))
        self.filters = np.random.default_rng(0).random((129, codec.mels), np.float32)
        self.window = np.hanning(200).astype(np.float32)
        self.samples = np.zeros(120, np.float32)
        self.frames = np.zeros((self.stacked - 1, codec.mels), np.float32)
        self.state, self.last = None, 0
        self.words: list[str] = []

    @torch.inference_mode()
    def forward(self, chunk: np.ndarray) -> str:
        self.samples = np.concatenate([self.samples[-120:], chunk])
        spectra = np.fft.rfft(sliding_window_view(self.samples, 200)[::80] * self.window, 256)
        log_mels = np.log(np.abs(spectra) ** 2 @ self.filters + 1e-6)
        self.frames = np.concatenate([self.frames[1 - self.stacked :], log_mels])
        tokens = sliding_window_view(self.frames, self.stacked, axis=0)[:: self.stride]
        x = torch.tensor(tokens).flatten(1).to(self.output.bias)
        y, self.state = self.lstm(x, self.state)
        for symbol in self.output(y).argmax(dim=-1).tolist():
            if symbol and symbol != self.last:
                self.words.append(self.symbols[symbol])
            self.last = symbol
        return " ".join(self.words)


def measure(setup: Setup) -> Iterator[Row]:
    yield from _arrays(setup)
    random, rows = np.random.default_rng(0), ["path,text"]
    for number, digits in enumerate(random.integers(10, size=(20 if setup.short else 200, 3))):
        soundfile.write(setup.folder / f"{number}.wav", _spoken(digits, random), RATE)
        rows.append(f"{number}.wav,{' '.join(map(str, digits))}")
    (setup.folder / "all.csv").write_text("\n".join(rows))
    data = "dataset=speech", f"dataset.root={setup.folder / 'all.csv'}", "dataset.unit=word"
    steps = "batching.tokens_per_step=400", f"trainer.max_steps={2 if setup.short else 250}"
    _, path = setup.train(
        *data, *steps, "model=lstm", "trainer.refit=false", "trainer.baselines=false"
    )
    load = partial(seqexp.load, path, f"trainer.device={setup.device}")
    speech = _spoken(random.integers(10, size=200), random)
    yield from _stream(setup, load(), speech)
    for beam in 1, 8:
        yield from _growth(setup, load(f"task.beam={beam}"), speech, f"beam {beam}")


def _spoken(digits: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Two words a second, each a tone and a pause, in noise."""
    times = np.arange(RATE // 2) / RATE
    tones = np.sin(2 * np.pi * 300 * (digits[:, None] + 1) * times) * (times < 0.35)
    return (0.3 * tones.ravel() + random.normal(0, 0.01, tones.size)).astype(np.float32)


def _arrays(setup: Setup) -> Iterator[Row]:
    random = np.random.default_rng(0)
    arrays = [random.normal(size=(n, FEATURES)).astype("f") for n in random.integers(10, 26, 2000)]
    data = {"values": arrays[:270], "labels": np.arange(270) % CLASSES}
    sizes = "model=lstm", f"model.hidden_size={SIZE}", "model.num_layers=1", "task.shortcut=false"
    settings = f"trainer.device={setup.device}", "trainer.max_steps=2", "trainer.baselines=false"
    model = seqexp.fit(*sizes, *settings, data=data, run_dir=setup.folder / "arrays")
    peer = PlainClassifier().to(setup.device)
    for count, calls in [(1, 2), (20, 2)] if setup.short else [(1, 200), (2000, 5)]:
        works = {f"predict, {count:,} at once, plain": peer, "seqexp": model.predict}
        yield from _side_by_side(
            setup, {k: partial(f, arrays[:count]) for k, f in works.items()}, calls
        )


def _stream(setup: Setup, model: seqexp.Model, speech: np.ndarray) -> Iterator[Row]:
    """The figure spans several of CTC's windows, since `result` costs more late in one."""
    calls, starts = (2, [1]) if setup.short else (100, [12, 120, 1200])
    for seconds in starts:
        stream, peer = model.stream(), PlainRecogniser(model).to(setup.device)
        before = np.resize(speech, seconds * RATE)
        stream.feed((before, RATE))
        peer.words = stream.result()["prediction"].split()
        theirs, ours = (iter(np.resize(speech, (calls * setup.rounds + 1, CHUNK))) for _ in "ab")

        def feed(stream: Stream = stream, chunks: Iterator[np.ndarray] = ours) -> None:
            stream.feed((next(chunks), RATE))
            stream.result()

        name = f"100 ms of a stream, {seconds:,} s and {len(peer.words):,} words in, plain"
        works = {name: lambda peer=peer, chunks=theirs: peer(next(chunks)), "seqexp": feed}
        yield from _side_by_side(setup, works, calls)


def _side_by_side(
    setup: Setup, works: dict[str, Callable[[], object]], calls: int
) -> Iterator[Row]:
    """Each call is followed by the other contender's, and the figure is the median call's."""
    for work in works.values():
        work()
    rounds = [list(map(setup.seconds, works.values())) for _ in range(calls * setup.rounds)]
    medians = (1000 * median(times) for times in zip(*rounds, strict=True))
    yield from against_first(dict(zip(works, medians, strict=True)), "ms", rate=False)


def _growth(setup: Setup, model: seqexp.Model, speech: np.ndarray, name: str) -> Iterator[Row]:
    """Each ratio is to the shorter input, so 10 is linear."""
    model.predict([(speech[: 20 * RATE], RATE)])
    first: dict[str, float] = {}
    for minutes in (0.03, 0.3) if setup.short else (3, 30):
        predict = partial(model.predict, [(np.resize(speech, int(60 * minutes * RATE)), RATE)])
        peak = PeakMemory(setup.device, lambda: 0)
        with peak.step(1, 1):
            seconds = median(setup.seconds(predict) for _ in range(setup.rounds))
        for unit, figure in {"s": seconds, "MB": (peak.bytes or np.nan) / 1e6}.items():
            ratio = figure / first.setdefault(unit, figure)
            yield f"CTC, {name}, {minutes} minutes", f"{figure:.3g} {unit}", f"{ratio:.1f}x"
