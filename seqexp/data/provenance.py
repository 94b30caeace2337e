"""What a run records of its data, and how it gets the same data back on any machine."""

import copy
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.data.cache import Data, find_cached, prepare_again
from seqexp.data.codec import Codec
from seqexp.data.reader import Reader
from seqexp.data.sources import Sources, package_versions, users_code
from seqexp.data.split_names import RunSplits
from seqexp.errors import SeqexpError, some

log = logging.getLogger(__name__)

_SAMPLE = 64
_ROUNDING = 1e-5
"""A difference of less than this share of a column's scale is taken for rounding."""


@dataclass(frozen=True)
class Provenance:
    """Plain values only, since a checkpoint stores them.

    Attributes:
        sizes: Each cached split's number of sequences and of tokens.
        held_out: The splits that the run made itself, since its files lacked them.
        test_sets: Their names, if it has several.
        assignment: Each record's split if the run chose it, and under `settings` what led to it.
        version: The reader's version.
        code: Hashes of the user's own reader and codec.
        checksums: For each column, under the name `SPLIT/COLUMN`.
        samples: Evenly spaced values of each column of floats.
        packages: The versions of the codec's `encoding_packages` that made the arrays.
    """

    source: str
    fingerprint: str
    sizes: dict[str, dict[str, int]]
    notes: dict[str, dict[str, int]]
    held_out: list[str]
    test_sets: list[str]
    assignment: dict[str, Any] | None
    version: int
    code: list[str]
    checksums: dict[str, str]
    samples: dict[str, list[float]]
    packages: dict[str, str]

    @classmethod
    def of(cls, reader: Reader, data: Data) -> "Provenance":
        samples = {
            f"{split}/{name}": array.flat[np.arange(_SAMPLE) * array.size // _SAMPLE].tolist()
            for split, columns in data.store.splits.items()
            for name, array in columns.items()
            if array.dtype.kind == "f" and array.size
        }
        sizes = {
            split: {"sequences": len(columns["offsets"]) - 1, "tokens": int(columns["offsets"][-1])}
            for split, columns in data.store.splits.items()
        }
        assignment = data.store.about["assignment"]
        return cls(
            source=data.source,
            fingerprint=data.fingerprint,
            sizes={split: sizes[split] for split in data.splits},
            notes=data.notes,
            held_out=list(reader.run_splits.held_out if data.is_fold else data.held_out),
            test_sets=list(data.test_sets),
            assignment=assignment and {**assignment, "settings": _split_settings(reader)},
            version=reader.version,
            code=users_code(reader),
            checksums=data.store.about["checksums"],
            samples=samples,
            packages=data.store.about["packages"],
        )


def _split_settings(reader: Reader) -> list[Any]:
    return [reader.holdout, reader.folds, reader.fold]


def warn_of_other_packages(reader: Reader, then: Provenance) -> None:
    """For a run that is opened, since input for a prediction is encoded by what is installed."""
    for difference in _other_packages(reader, then):
        log.warning("%s New input may be encoded differently from the training data.", difference)


def reopen(
    reader: Reader, codec: Mapping[str, Any], then: Provenance, same_settings: bool = True
) -> tuple[Data, Provenance]:
    """A run's own data with its record from now on, or a refusal that says what differs.

    The same files and settings can give other arrays, on another CPU or after a correction to
    seqexp. The run goes on with those if each split still has the same sequences, and is told.

    Args:
        codec: The fields of the run's codec.
        same_settings: Whether the reader has the run's settings, its root aside.
    """
    trained_codec = reader.codec_type(**codec)
    _read_as(reader, trained_codec, then)
    sources = Sources.of(reader)
    same_files = sources.contents == then.source
    same_input = same_files and same_settings
    edited = users_code(reader) != then.code
    data = find_cached(reader, sources, then.fingerprint) if same_input and not edited else None
    data = data or prepare_again(reader, sources, trained_codec)
    # The notes of fitting the codec are not made again.
    if same_settings:
        data = replace(data, notes=then.notes or data.notes)
    elif "files" in then.notes:
        data = replace(data, notes=data.notes | {"files": then.notes["files"]})
    now = Provenance.of(reader, data)
    if then.checksums and then.checksums.items() <= now.checksums.items():
        # Cached arrays may be older than the reader, or than its packages.
        return data, replace(now, version=then.version, packages=then.packages or now.packages)

    sequences = list(_other_sequences(then, now))
    exactly = now.version != then.version or not same_input
    values = list(dict.fromkeys(_other_values(then, now, data, exactly)))
    if same_files and not sequences and not values:
        return data, now
    account = _cause(reader, then, now, same_settings)
    if sequences or values:
        account += f" What differs: {some(sequences or values, 6)}."
    if not same_input or sequences or edited:
        raise SeqexpError(
            f"The data ({data.title}) has changed since the run trained on it, so it is not what "
            f"the run was trained on. {account} `evaluate` scores other files if you name "
            "them with dataset.root, and init_from=RUN trains on from the run's best weights."
        )
    log.warning("The run's data is not quite as it was. %s", account)
    return data, now


def with_validation(reader: Reader, data: Data, then: Provenance) -> Data:
    """A refit's data: a run's test split, and its other two as one training split.

    The records are encoded again, so that whatever applies to training data applies to them all.
    """
    reader = copy.copy(reader)
    _read_as(reader, data.codec, then)
    both = prepare_again(reader, Sources.of(reader), data.codec, "refit")
    if both.splits["test"].all_texts("id") != data.splits["test"].all_texts("id"):
        raise SeqexpError(
            f"{type(reader).__name__} gave another test split when it read the data again. Make "
            "it repeatable, or set trainer.refit=false."
        )
    return replace(both, first_stage=data)


def _read_as(reader: Reader, codec: Codec, then: Provenance) -> None:
    """Have the reader divide and encode its files as a run did."""
    applies = then.assignment and then.assignment["settings"] == _split_settings(reader)
    assignment = then.assignment if applies else None
    reader.run_splits = RunSplits(then.held_out, then.test_sets, assignment)
    reader.reopened = True
    reader.trained_codec = codec


def _cause(reader: Reader, then: Provenance, now: Provenance, same_settings: bool) -> str:
    packages = list(_other_packages(reader, then))
    if not same_settings:
        cause = "It is read with other settings."
    elif now.source != then.source:
        cause = "Its files have other contents."
    elif now.code != then.code:
        cause = "The code of its reader or codec has been edited, or may have been."
    elif now.version != then.version:
        cause = "Its files are the same, but its reader has changed, as the changelog describes."
    elif packages:
        cause = "Its files are the same."
    else:
        cause = "Its files have the same contents, so their names or a library must have changed."
    return " ".join([cause, *packages])


def _other_packages(reader: Reader, then: Provenance) -> Iterator[str]:
    """A sentence on each package that has another version than the run recorded."""
    for name, installed in package_versions(reader).items():
        used = then.packages.get(name, installed)
        if used != installed:
            yield (
                f"The run's data was prepared with {name} {used}, but {installed} is installed "
                f"(`pip install {name}=={used}` brings the run's version back)."
            )


def _other_sequences(then: Provenance, now: Provenance) -> Iterator[str]:
    """How the splits differ in which sequences they hold, or in their lengths."""
    for split, before in then.sizes.items():
        after = now.sizes.get(split, dict.fromkeys(before, 0))
        changed = [name for name in before if before[name] != after[name]]
        yield from (f"{split} had {before[n]:,} {n} and now has {after[n]:,}" for n in changed)
        for column, what in {"texts/id/values": "ids", "offsets": "lengths"}.items():
            key = f"{split}/{column}"
            if not changed and then.checksums.get(key) not in (None, now.checksums.get(key)):
                yield f"the {what} of the {split} sequences"


def _other_values(then: Provenance, now: Provenance, data: Data, exactly: bool) -> Iterator[str]:
    for key, checksum in then.checksums.items():
        if checksum == now.checksums.get(key):
            continue
        split, *column = key.split("/")
        name = column[1] if len(column) > 1 else "lengths"
        if key not in then.samples or key not in now.samples:
            yield f"{name} in {split}"
            continue
        before = np.array(then.samples[key])
        after = np.array(now.samples[key])
        scale = np.abs(before[np.isfinite(before)]).max(initial=0)
        # The least difference can tip a half-precision number over to its neighbour.
        step = np.finfo(data.store.splits[split]["/".join(column)].dtype).eps
        apart = ~np.isclose(before, after, rtol=step, atol=_ROUNDING * scale, equal_nan=True)
        if apart.any():
            first = apart.argmax()
            yield f"{name} in {split} (a value of {before[first]:.6g} is now {after[first]:.6g})"
        elif exactly:
            yield f"{name} in {split}"
