"""Takes out of saved DataFrames what a run does not use, since whoever gets the run gets them."""

import logging
from collections.abc import Collection
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from seqexp.config.assembly import assemble
from seqexp.data.cache import Data, prepare
from seqexp.data.io.headers import by_name, names_of
from seqexp.data.readers.table import Table
from seqexp.data.readers.table.columns import TableColumns
from seqexp.data.readers.table.wide import steps_in
from seqexp.errors import some
from seqexp.training.fine_tuning import Transfer

log = logging.getLogger(__name__)


def remove_unused_columns(folder: Path, config: dict[str, Any]) -> None:
    """A column is unused if the folder's Parquet files give the same arrays without it."""
    experiment = assemble(config | {"dataset": config["dataset"] | {"root": str(folder)}})
    reader = experiment.reader
    base = Transfer(experiment.init_from).codec(reader) if experiment.init_from else None
    whole = prepare(reader, base=base)
    tables = {path: pq.read_table(path) for path in sorted(folder.iterdir())}
    choices = reader.columns if isinstance(reader, Table) else TableColumns()
    header = list({name: None for table in tables.values() for name in table.column_names})
    # In rows of name and value, each name stands for a column.
    roles = choices.required(labelled=True)
    pivot = names_of(
        folder, header, {role: roles[role] for role in roles.keys() & {"name", "value"}}
    )
    if pivot:
        named = (_names(table, pivot).unique().to_pylist() for table in tables.values())
        header = list(dict.fromkeys(filter(None, chain(header, *named))))
    group = whole.codec.settled.get("group", "")
    used = names_of(folder, header, {**reader.columns_used(whole.codec), "found group": (group,)})
    blanked = names_of(folder, header, by_name(choices.ignore)).values()

    def write(unused: Collection[str]) -> None:
        for path, table in tables.items():
            pq.write_table(_without(table, unused, blanked, pivot), path)

    def changes_nothing(unused: Collection[str]) -> bool:
        write(unused)
        try:
            return _contents(prepare(reader, base=base)) == _contents(whole)
        except Exception:  # A user's reader may raise anything for a column that it lacks.
            return False

    unused = [name for name in header if name not in used.values()]
    if "wide" in whole.codec.settled:
        unused = sorted(set(unused) - steps_in(unused).keys())
    if unused and not changes_nothing(unused):
        candidates, unused = unused, []
        for name in candidates:
            if changes_nothing([*unused, name]):
                unused.append(name)
    if group and not pivot and list(used.values()).count(used.get("found group", "")) == 1:
        tables = _numbered(tables, used["found group"])
        log.info("The run's copy of the data has numbers in place of the values of %s.", group)
    write(unused)
    if unused:
        reasons = [f"\n  {line}" for line in whole.codec.explain() if line.startswith("not used")]
        log.info("The run keeps no values of %s.%s", some(unused, 40), "".join(reasons))


def _contents(data: Data) -> list[Any]:
    return [data.store.about["checksums"], data.store.about["groups"], data.held_out]


def _names(table: pa.Table, pivot: dict[str, str]) -> pa.ChunkedArray:
    return table[pivot["name"]].cast(pa.string())


def _without(
    table: pa.Table, unused: Collection[str], blanked: Collection[str], pivot: dict[str, str]
) -> pa.Table:
    """The `blanked` ones stay as empty columns, since the run's settings name them."""
    columns = {
        name: pa.nulls(len(table), pa.string()) if name in unused else table[name]
        for name in table.column_names
        if name not in unused or name in blanked
    }
    if pivot:
        is_unused = pc.is_in(_names(table, pivot), pa.array(unused, pa.string()))
        columns[pivot["value"]] = pc.if_else(is_unused, None, table[pivot["value"]])
    return pa.table(columns)


def _numbered(tables: dict[Path, pa.Table], name: str) -> dict[Path, pa.Table]:
    """Ranks in place of a column's values, which serve as well to keep groups apart."""
    import pandas as pd

    columns = {p: t[name].to_pandas() for p, t in tables.items() if name in t.column_names}
    values = pd.concat(columns)
    if pd.api.types.is_numeric_dtype(values):
        ranks = values.rank(method="dense").astype("Int64")
    else:
        texts = values.astype("string").str.normalize("NFKC").str.strip().replace("", None)
        ranks = "#" + texts.rank(method="dense").astype("Int64").astype("string")
    numbered = dict(tables)
    for path in columns:
        index = tables[path].column_names.index(name)
        numbered[path] = tables[path].set_column(index, name, pa.array(ranks[path]))
    return numbered
