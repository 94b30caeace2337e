"""Build the cache and describe the data."""

from argparse import Namespace

from seqexp.config.assembly import assemble_reader
from seqexp.data.cache import prepare
from seqexp.runs.summary import describe_data


def main(options: Namespace) -> int:
    config = options.config
    reader = assemble_reader(config)
    readers = [reader]
    if reader.cross_validates and reader.folds and reader.fold is None:
        datasets = [config["dataset"] | {"fold": fold + 1} for fold in range(reader.folds)]
        readers = [assemble_reader(config | {"dataset": dataset}) for dataset in datasets]
    for data in map(prepare, readers):
        print(describe_data(data, data.notes))
        print(f"Cache: {data.path} ({data.path.stat().st_size / 1e6:,.1f} MB)")
        print(f"Identity of the files and settings: {data.identity}")
        print(f"Fingerprint: {data.fingerprint}")
    return 0
