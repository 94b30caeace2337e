"""Which split each sequence goes to, where the files do not say or `dataset.folds` overrules them.

The choice depends on names and labels alone, so neither the seed nor the files' order matters.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from operator import attrgetter
from typing import Any

from seqexp.data.labels import key_of
from seqexp.data.reader import Reader
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class Listing:
    """The fields of `Record` that decide a split, as columns with an entry for each sequence.

    Only cross-validation reads `labels`. A column that the data lacks may be left empty.
    """

    ids: Sequence[str]
    splits: Sequence[str]
    groups: Sequence[str | None] = ()
    parts_of: Sequence[str | None] = ()
    labels: Sequence[Any] = ()

    @classmethod
    def of(cls, records: Iterable[Record], reader: Reader) -> "Listing":
        fields, rows, labels = attrgetter("id", "split", "group", "part_of"), [], []
        for record in records:
            rows.append(fields(record))
            if reader.cross_validates:
                labels.append(reader.label_of(record))
        ids, splits, groups, parts_of = zip(*rows, strict=True) if rows else [()] * 4
        return cls(ids, splits, groups, parts_of, labels)

    def names(self) -> tuple[Sequence[str], Sequence[str]]:
        """For each sequence, the name of what is never divided, and that of its group."""
        wholes = groups = self.ids
        if any(self.parts_of):
            wholes = groups = [p or id_ for p, id_ in zip(self.parts_of, self.ids, strict=True)]
        if any(group is not None for group in self.groups):
            groups = [w if g is None else g for g, w in zip(self.groups, wholes, strict=True)]
        return wholes, groups


Assignment = tuple[Sequence[str], dict[str, str]]
"""Each sequence's split, and how each split that is not the files' own was made."""


def assign(listing: Listing, reader: Reader) -> Assignment:
    """A reader whose records hold many sequences calls this from its own `divided`."""
    return (_fold if reader.cross_validates else _hold_out)(listing, reader)


class Holdout:
    """The records in the splits that `assign` gives them. They can be iterated more than once."""

    def __init__(self, records: Iterable[Record], reader: Reader) -> None:
        listing = Listing.of(records, reader)
        missing = _missing(listing)
        if missing and listing.splits.count("train") == 1 and not reader.cross_validates:
            only = next(record for record in records if record.split == "train")
            if pieces := reader.cut_into_splits(only, missing):
                self._records: Iterable[Record] = [
                    *pieces,
                    *(record for record in records if record.split != "train"),
                ]
                self._splits: Sequence[str] = [record.split for record in self._records]
                how = f"{reader.holdout:.0%} of the one sequence, from its end"
                self.description = dict.fromkeys(missing, how)
                return
        self._records = records
        self._splits, self.description = assign(listing, reader)

    def __iter__(self) -> Iterator[Record]:
        for record, split in zip(self._records, self._splits, strict=True):
            yield record if split == record.split else replace(record, split=split)


def _missing(listing: Listing) -> list[str]:
    present = set(map(role_of, set(listing.splits)))
    return [split for split in reversed(SPLITS) if split not in present]


def _hash(name: str) -> bytes:
    return sha256(f"holdout\0{name!a}".encode()).digest()


def _hold_out(listing: Listing, reader: Reader) -> Assignment:
    """Moves the training groups or ids with the lowest hashes into the missing splits."""
    missing = _missing(listing)
    if "train" in missing:
        present = " and ".join(sorted({*SPLITS} - {*missing}))
        found = f"only {present} data" if present else "no sequences"
        raise SeqexpError(f"There is no training data: found {found}.")
    if not missing:
        return listing.splits, {}

    def in_training(column: Sequence[Any]) -> set[Any]:
        return {own for own, split in zip(column, listing.splits, strict=False) if split == "train"}

    wholes, groups = listing.names()
    single = reader.cut_from if in_training(listing.parts_of) - {None} else "sequence"
    few = in_training(wholes)
    if len(few) <= len(missing):
        raise SeqexpError(
            f"There is no {' or '.join(missing)} split, and {len(few)} training {single}(s) "
            f"are too few to hold one out. Add {single}s, or files for those splits."
            + reader.splitting_advice
        )
    grouped = few if groups is wholes else in_training(groups)
    by_group = len(grouped) > len(missing) and grouped != few
    ranked = sorted(grouped if by_group else few, key=_hash)
    each = min(max(1, round(reader.holdout * len(ranked))), (len(ranked) - 1) // len(missing))
    moved = {
        name: split
        for turn, split in enumerate(missing)
        for name in ranked[turn * each : (turn + 1) * each]
    }
    splits = [
        moved.get(name, split) if split == "train" else split
        for name, split in zip(groups if by_group else wholes, listing.splits, strict=True)
    ]
    unit = reader.grouped_by if by_group else single
    how = f"{each:,} of {len(ranked):,} training {unit}s, chosen by hash"
    return splits, dict.fromkeys(missing, how)


def _fold(listing: Listing, reader: Reader) -> Assignment:
    """Tests one fold of all the sequences, and validates on a share of the other folds' groups."""
    assert reader.folds is not None and reader.fold is not None
    wholes, names = listing.names()
    unit = reader.grouped_by
    # A corpus of one speaker has nothing to keep apart.
    if len(set(names)) == 1 or names is wholes:
        single = "sequence" if len(set(wholes)) == len(wholes) else "id"
        names, unit = wholes, reader.cut_from if any(listing.parts_of) else single
    strata = _strata(listing.labels) or [0] * len(names)
    members: dict[str, list[int]] = defaultdict(list)
    for name, stratum in zip(names, strata, strict=True):
        members[name].append(stratum)
    if len(members) < max(reader.folds, 3):
        advice = f"dataset.folds={len(members)}" if len(members) > 2 else "dataset.folds=null"
        raise SeqexpError(
            f"{len(members):,} {unit}(s) are too few for {reader.folds} folds, each of which needs "
            f"some for training, validation and the test. Add {unit}s, or set {advice}."
        )

    by_label = sorted(sorted(members.items(), key=lambda g: _hash(g[0])), key=lambda g: min(g[1]))
    by_size = sorted(by_label, key=lambda group: -len(group[1]))
    folds = zip(by_size, _deal([own for _, own in by_size], reader.folds), strict=True)
    moved = {name: "test" for (name, _), fold in folds if fold == reader.fold - 1}
    rest = [name for name, _ in by_label if name not in moved]
    if len(rest) < 2:
        raise SeqexpError(
            f"Fold {reader.fold} leaves one {unit} for both training and validation. Add {unit}s, "
            "or raise dataset.folds."
        )
    each = min(max(1, round(reader.holdout * len(rest))), len(rest) - 1)
    # Even steps through the groups in order of label keep the labels' shares.
    moved |= {rest[(2 * step + 1) * len(rest) // (2 * each)]: "valid" for step in range(each)}

    how = f"fold {reader.fold} of {reader.folds}, with {len(members) - len(rest):,} of the "
    how += f"{len(members):,} {unit}s" + ", stratified by label" * any(strata)
    if set(listing.splits) != {"train"}:
        how += ", once the files' own splits are merged"
    valid = f"{each:,} of the {len(rest):,} {unit}s in the other folds"
    return [moved.get(name, "train") for name in names], {"test": how, "valid": valid}


def _strata(labels: Sequence[Any]) -> list[int]:
    """A number for each label, rarest first. Labels that are equally rare are in order of value,
    so that dealing them in turn stratifies measurements too."""
    keys = [key_of("" if label is None else str(label)) for label in labels]
    counts = Counter(keys)
    ranked = sorted(counts, key=lambda key: (counts[key], isinstance(key, str), key))
    numbers = {key: number for number, key in enumerate(ranked)}
    return [numbers[key] for key in keys]


def _deal(groups: Sequence[list[int]], folds: int) -> list[int]:
    """Each group in turn joins the fold that has the least share of its strata and of all items.

    scikit-learn's StratifiedGroupKFold has the same aim. But a run must find its fold again under
    any version of the libraries, and among a million groups.
    """
    totals = Counter(stratum for group in groups for stratum in group)
    total, sizes, chosen = totals.total(), [0] * folds, []
    held = {stratum: [0] * folds for stratum, count in totals.items() if count > 1}
    for group in groups:
        own = Counter(sorted(group)).items() if len(group) > 1 else [(group[0], 1)]
        shared = [(held[s], count, count / totals[s]) for s, count in own if s in held]
        costs = [size * len(group) / total for size in sizes]
        for counts, _, share in shared:
            costs = [cost + count * share for cost, count in zip(costs, counts, strict=True)]
        chosen.append(fold := costs.index(min(costs)))
        sizes[fold] += len(group)
        for counts, count, _ in shared:
            counts[fold] += count
    return chosen
