"""Splits that the files lack, taken from the training data by hashing."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from seqexp.data.reader import Reader
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.errors import SeqexpError
from seqexp.randomness import derive


class Holdout:
    """Moves the groups or ids with the lowest hashes. Neither seed nor file order matters."""

    def __init__(self, records: Iterable[Record], reader: Reader) -> None:
        self._records, share = records, reader.holdout
        present, ids, groups, count = set(), set(), set(), 0
        single = "sequence"
        for record in records:
            present.add(role_of(record.split))
            if record.split == "train":
                last, count = record, count + 1
                single = single if record.part_of is None else reader.cut_from
                ids.add(_hash(record, by_group=False))
                groups.add(_hash(record, by_group=True))
        if not ids:
            found = f"only {' and '.join(sorted(present))} data" if present else "no sequences"
            raise SeqexpError(f"There is no training data: found {found}.")
        missing = [split for split in reversed(SPLITS) if split not in present]
        self._moved: dict[int, str] = {}
        if missing and count == 1 and (pieces := reader.cut_into_splits(last, missing)):
            others = [record for record in records if record.split != "train"]
            self._records = [*pieces, *others]
            self.description = dict.fromkeys(
                missing, f"{share:.0%} of the one sequence, from its end"
            )
            return
        if len(ids) <= len(missing):
            raise SeqexpError(
                f"There is no {' or '.join(missing)} split, and {len(ids)} training {single}(s) "
                f"are too few to hold one out. Add {single}s, or files for those splits."
                + reader.splitting_advice
            )

        self._by_group = len(groups) > len(missing) and groups != ids
        ranked = sorted(groups if self._by_group else ids)
        each = min(max(1, round(share * len(ranked))), (len(ranked) - 1) // max(1, len(missing)))
        self._moved = {
            key: split
            for turn, split in enumerate(missing)
            for key in ranked[turn * each : (turn + 1) * each]
        }
        unit = reader.grouped_by if self._by_group else single
        self.description = dict.fromkeys(
            missing, f"{each:,} of {len(ranked):,} training {unit}s, chosen by hash"
        )

    def __iter__(self) -> Iterator[Record]:
        for record in self._records:
            if self._moved and record.split == "train":
                split = self._moved.get(_hash(record, self._by_group), "train")
                yield record if split == "train" else replace(record, split=split)
            else:
                yield record


def _hash(record: Record, by_group: bool) -> int:
    name = record.group if by_group and record.group is not None else record.part_of or record.id
    return derive("holdout", ascii(name))
