"""Which split each sequence goes to, where the files do not say or `dataset.folds` overrules them.

The choice depends on names, labels and copies, so neither the seed nor the files' order matters.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import compress
from statistics import median
from typing import Any, NamedTuple, Self

import numpy as np

from seqexp.data.assignment import Assignment
from seqexp.data.categorical import Categorical
from seqexp.data.copies import Copies
from seqexp.data.labels import key_of
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.data.record_batch import Batched, RecordBatch, batches_of
from seqexp.errors import SeqexpError, counted

_LEFT_OUT = ""
"""The split of a record that is in none."""
JOINED = ", where those with equal inputs count as one"


@dataclass(frozen=True)
class SplitOptions:
    """A reader's settings for splits, and its words for messages.

    Attributes:
        folds: None unless the data is cross-validated.
        group: What `Record.group` names, such as "speaker".
        source: What `Record.part_of` names, such as "recording".
        advice: Ends the message that there are too few sequences to hold a split out.
        cut_by: The setting, if one is set, that divides sequences by time or position.
        copies: Which of the sequences that may move are equal, once that is known.
        stored: The assignment of the run whose own data is being read again.
    """

    holdout: float
    folds: int | None
    fold: int | None
    group: str
    source: str
    advice: str = ""
    cut_by: str | None = None
    copies: Copies | None = None
    stored: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.folds is None:
            return
        if self.cut_by:
            raise SeqexpError(
                f"dataset.{self.cut_by} tests on what comes last, and dataset.folds would train on "
                "that. Leave one of them out."
            )
        if self.fold is None or not 1 <= self.fold <= self.folds:
            raise SeqexpError(
                f"One run tests one fold, so set dataset.fold to a number from 1 to {self.folds}. "
                f"`python -m seqexp dataset.folds={self.folds}` without it trains them all."
            )

    def may_move(self, split: str) -> bool:
        """Whether a record of the files' split can go to another."""
        return self.folds is not None or split == "train"


class Division(NamedTuple):
    """The records in their final splits, and how each split that the files lack was made.

    It has an `assignment` if whole records were chosen for those, and so could be chosen otherwise.
    """

    records: Iterable[Record]
    description: dict[str, str]
    assignment: Assignment | None = None


def by_name(records: Iterable[Record], options: SplitOptions) -> Assignment:
    """Choose by the hashes of the groups or ids, and for a fold by the labels too."""
    listing = _Listing.of(records, with_labels=options.folds is not None)
    assign = _hold_out if options.folds is None else _fold
    movable = list(map(options.may_move, listing.splits))
    # A reader's own `divide` may have left out some of the records that `copies` describes.
    if options.copies is None or len(options.copies) != sum(movable):
        return assign(listing, options)
    indices = np.flatnonzero(movable)
    least = max(options.folds, 3) if options.folds else len(missing_splits(listing.splits)) + 1
    listing.join(options.copies, indices.tolist(), least)
    return _without_trained(assign(listing, options), options.copies, indices)


def _without_trained(assignment: Assignment, copies: Copies, indices: np.ndarray) -> Assignment:
    """Where copies could not join their groups, leave out those that were held out."""
    splits = assignment.splits.to_numpy()
    originals = copies.originals(of_short=False)
    is_trained = np.isin(originals, originals[splits[indices] == "train"])
    for split in assignment.description:
        held_out = splits[indices] == split
        dropped = indices[held_out & is_trained]
        if 0 < len(dropped) < held_out.sum():
            splits[dropped] = _LEFT_OUT
            assignment.description[split] += (
                f", less {counted(len(dropped), 'sequences')} that training has too"
            )
    return assignment._replace(splits=Categorical.of(splits))


def divide(
    records: Iterable[Record],
    options: SplitOptions,
    assign: Callable[[Iterable[Record], SplitOptions], Assignment] = by_name,
) -> Division:
    """Hold out the missing splits, or make the fold. The result can be iterated once."""
    assignment = None
    if options.stored is not None:
        assignment = Assignment.from_stored(options.stored, sum(map(len, batches_of(records))))
    assignment = assignment or assign(records, options)
    divided = Batched(_reassigned(records, assignment.splits))
    return Division(divided, assignment.description, assignment if assignment.description else None)


def as_test_data(records: Iterable[Record]) -> Iterator[Record]:
    """The records of the test split if there is one, or else all of them as that split."""
    has_test = "test" not in missing_splits(split_sizes(records))
    return Batched(_test_batches(records, has_test))


def split_sizes(records: Iterable[Record]) -> Counter[str]:
    """The number of sequences in each split and test set."""
    sizes: Counter[str] = Counter()
    for batch in batches_of(records):
        if not batch.continues:
            sizes.update(batch.splits.counts())
    return sizes


def missing_splits(present: Iterable[str]) -> list[str]:
    """Those of `SPLITS` that are not among the given splits, with test first."""
    roles = set(map(role_of, set(present)))
    return [split for split in reversed(SPLITS) if split not in roles]


def shared_group(
    seen: dict[str, str], groups: Iterable[str | None], splits: Iterable[str], noun: str
) -> SeqexpError | None:
    """The fault of a group that the files put in two splits. `seen` has each one's split so far."""
    for group, split in dict.fromkeys(zip(groups, map(role_of, splits), strict=True)):
        if group is not None and seen.setdefault(group, split) != split:
            return SeqexpError(
                f"The {noun} {group} is in {seen[group]} and in {split}. Give each {noun} one "
                "split."
            )
    return None


def _test_batches(records: Iterable[Record], has_test: bool) -> Iterator[RecordBatch]:
    for batch in batches_of(records):
        if has_test:
            yield batch.select(batch.splits.apply(lambda split: role_of(split) == "test", bool))
        else:
            yield replace(batch, splits=Categorical.full(len(batch), "test"))


def _reassigned(records: Iterable[Record], splits: Categorical) -> Iterator[RecordBatch]:
    start = 0
    for batch in batches_of(records):
        batch = replace(batch, splits=splits[start : start + len(batch)])
        start += len(batch)
        kept = batch.splits.apply(lambda split: split != _LEFT_OUT, bool)
        if kept.any():
            yield batch.select(kept)


@dataclass
class _Listing:
    """What decides a split, with an entry for each record.

    Attributes:
        sources: The name of what is never divided: the record's `part_of`, or else its id.
        groups: The record's group, or else its source.
        cut: The splits in which some record has a `part_of`.
        joined: Whether copies have joined some sources or groups.
    """

    splits: list[str] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    cut: set[str] = field(default_factory=set)
    has_groups: bool = False
    joined: bool = False

    @classmethod
    def of(cls, records: Iterable[Record], with_labels: bool) -> Self:
        listing = cls()
        for batch in batches_of(records):
            sources = groups = batch.ids.tolist()
            if batch.parts_of is not None:
                pairs = zip(batch.parts_of, batch.ids, strict=True)
                sources = groups = [part_of or id_ for part_of, id_ in pairs]
                listing.cut.update(batch.splits[batch.parts_of.astype(bool)])
            if batch.groups is not None:
                pairs = zip(batch.groups, sources, strict=True)
                groups = [source if group is None else group for group, source in pairs]
                listing.has_groups = True
            listing.splits += batch.splits
            listing.sources += sources
            listing.groups += groups
            if with_labels:
                listing.labels += list(batch.sequence_labels())
        return listing

    def join(self, copies: Copies, indices: list[int], least: int) -> None:
        """Give one name to the sources, and to the groups, that hold equal sequences.

        Args:
            indices: The records that `copies` describes.
            least: How many groups the splits need.
        """
        levels = [(self.sources, 0)]
        if self.has_groups:
            levels.append((self.groups, least))
        for names, fewest in levels:
            joined = copies.joined([names[index] for index in indices], fewest)
            for index, name in zip(indices, joined, strict=True):
                self.joined |= names[index] != name
                names[index] = name

    def in_training(self, names: list[str]) -> set[str]:
        return {name for name, split in zip(names, self.splits, strict=True) if split == "train"}


def _hash(name: str) -> bytes:
    return sha256(f"holdout\0{name!a}".encode()).digest()


def _hold_out(listing: _Listing, options: SplitOptions) -> Assignment:
    """Move the training groups or ids with the lowest hashes into the missing splits."""
    missing = missing_splits(listing.splits)
    if "train" in missing:
        present = " and ".join(sorted(set(SPLITS) - set(missing)))
        found = f"only {present} data" if present else "no sequences"
        raise SeqexpError(f"There is no training data: found {found}.")
    if not missing:
        return Assignment(Categorical.of(listing.splits), {}, [])

    names = listing.sources
    candidates = listing.in_training(names)
    unit = options.source if "train" in listing.cut else "sequence"
    if len(candidates) <= len(missing):
        raise SeqexpError(
            f"There is no {' or '.join(missing)} split, and {len(candidates)} training {unit}(s) "
            f"are too few to hold one out. Add {unit}s, or files for those splits.{options.advice}"
        )
    warnings = []
    if listing.has_groups:
        groups = listing.in_training(listing.groups)
        if len(groups) <= len(missing):
            warnings.append(_shared(missing, len(groups), options.group))
        elif groups != candidates:
            names = listing.groups
            candidates = groups
            unit = options.group

    large = _too_large(compress(names, map(options.may_move, listing.splits)), options)
    ranked = sorted(candidates - large, key=_hash) + sorted(large, key=_hash)
    size = min(max(1, round(options.holdout * len(ranked))), (len(ranked) - 1) // len(missing))
    moved: dict[str, str] = {}
    for turn, split in enumerate(missing):
        moved |= dict.fromkeys(ranked[turn * size : (turn + 1) * size], split)
    splits = [
        moved.get(name, split) if split == "train" else split
        for name, split in zip(names, listing.splits, strict=True)
    ]
    description = f"{size:,} of {len(ranked):,} training {unit}s, chosen by hash"
    if listing.joined:
        description += JOINED
    return Assignment(Categorical.of(splits), dict.fromkeys(missing, description), warnings)


def _too_large(names: Iterable[str], options: SplitOptions) -> set[str]:
    """The few groups that would make up a whole held-out split. They are best left in training.

    They count once the copies are known, since many of them are one common input.
    """
    if options.copies is None:
        return set()
    sizes = Counter(names)
    limit = max(options.holdout * sizes.total(), 2 * median(sizes.values()))
    return {name for name, size in sizes.items() if size > limit}


def _shared(splits: Sequence[str], count: int, group: str) -> str:
    return (
        f"The {group}s of {' and '.join(splits)} are shared with training, since "
        f"{count} {'is' if count == 1 else 'are'} too few to hold one out. The figures do not "
        f"show how the model does for a new {group}."
    )


def _fold(listing: _Listing, options: SplitOptions) -> Assignment:
    """Test one fold of all the sequences, and validate on a share of the other folds' groups."""
    assert options.folds is not None and options.fold is not None
    names, unit = _fold_units(listing, options)
    strata = _strata(listing.labels)
    members: dict[str, list[int]] = defaultdict(list)
    for name, stratum in zip(names, strata, strict=True):
        members[name].append(stratum)
    if len(members) < max(options.folds, 3):
        advice = len(members) if len(members) > 2 else "null"
        raise SeqexpError(
            f"{len(members):,} {unit}(s) are too few for {options.folds} folds, each of which "
            f"needs some for training, validation and the test. Add {unit}s, or set "
            f"dataset.folds={advice}."
        )

    by_label = sorted(members, key=lambda name: (min(members[name]), _hash(name)))
    by_size = sorted(by_label, key=lambda name: -len(members[name]))
    folds = _deal([members[name] for name in by_size], options.folds)
    moved = {
        name: "test" for name, fold in zip(by_size, folds, strict=True) if fold == options.fold
    }
    rest = [name for name in by_label if name not in moved]
    if len(rest) < 2:
        raise SeqexpError(
            f"Fold {options.fold} leaves one {unit} for both training and validation. Add {unit}s, "
            "or raise dataset.folds."
        )
    large = _too_large((name for name in names if name not in moved), options)
    usual = [name for name in rest if name not in large]
    size = min(max(1, round(options.holdout * len(rest))), len(rest) - 1, len(usual))
    # Even steps through the groups in order of label keep the labels' shares.
    for step in range(size):
        moved[usual[(2 * step + 1) * len(usual) // (2 * size)]] = "valid"

    test = (
        f"fold {options.fold} of {options.folds}, with {len(members) - len(rest):,} of the "
        f"{len(members):,} {unit}s"
    )
    if listing.joined:
        test += JOINED
    if any(strata):
        test += ", stratified by label"
    if set(listing.splits) != {"train"}:
        test += ", once the files' own splits are merged"
    valid = f"{size:,} of the {len(rest):,} {unit}s in the other folds"
    splits = Categorical.of([moved.get(name, "train") for name in names])
    has_one_group = listing.has_groups and names is not listing.groups
    warnings = [_shared(["test", "valid"], 1, options.group)] if has_one_group else []
    return Assignment(splits, {"test": test, "valid": valid}, warnings)


def _fold_units(listing: _Listing, options: SplitOptions) -> tuple[list[str], str]:
    """For each record, the name of what stays in one fold, and the word for that."""
    # A corpus of one speaker has nothing to keep apart.
    if listing.has_groups and len(set(listing.groups)) > 1:
        return listing.groups, options.group
    if listing.cut:
        return listing.sources, options.source
    distinct = len(set(listing.sources)) == len(listing.sources)
    return listing.sources, "sequence" if distinct or listing.joined else "id"


def _strata(labels: Sequence[Any]) -> list[int]:
    """Number the labels, rarest first.

    Equally rare ones are in order of value, so that dealing them in turn stratifies numbers too.
    """
    keys = [key_of("" if label is None else str(label)) for label in labels]
    counts = Counter(keys)
    ranked = sorted(counts, key=lambda key: (counts[key], isinstance(key, str), key))
    numbers = {key: number for number, key in enumerate(ranked)}
    return [numbers[key] for key in keys]


def _deal(groups: Sequence[list[int]], folds: int) -> list[int]:
    """Each group's fold, from 1: the one with the least share of its strata and of all items.

    scikit-learn's StratifiedGroupKFold has the same aim. But a run must find its fold again under
    any version of the libraries, and among a million groups.
    """
    totals = Counter(stratum for group in groups for stratum in group)
    total = totals.total()
    sizes = [0] * folds
    dealt = {stratum: [0] * folds for stratum, count in totals.items() if count > 1}
    chosen = []
    for group in groups:
        counts = Counter(sorted(group)) if len(group) > 1 else {group[0]: 1}
        shared = [stratum for stratum in counts if stratum in dealt]
        costs = [size * len(group) / total for size in sizes]
        for stratum in shared:
            share = counts[stratum] / totals[stratum]
            costs = [cost + n * share for cost, n in zip(costs, dealt[stratum], strict=True)]
        fold = costs.index(min(costs))
        chosen.append(fold + 1)
        sizes[fold] += len(group)
        for stratum in shared:
            dealt[stratum][fold] += counts[stratum]
    return chosen
