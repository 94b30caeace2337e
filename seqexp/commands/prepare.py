"""Build the cache and describe the data."""

from seqexp.commands.arguments import config_parser


def main(arguments: list[str]) -> int:
    options = config_parser("prepare", __doc__).parse_intermixed_args(arguments)

    from seqexp.config.compose import compose

    config = compose(options.overrides, options.config_dir)

    from seqexp.config.assembly import assemble_reader
    from seqexp.data.cache import prepare
    from seqexp.runs.summary import describe_data

    reader = assemble_reader(config)
    wants_all = reader.cross_validates and reader.fold is None
    every = range(1, (reader.folds or 0) + 1) if wants_all else ()
    folds = [config | {"dataset": config["dataset"] | {"fold": fold}} for fold in every]
    for data in map(prepare, map(assemble_reader, folds) if folds else [reader]):
        print(describe_data(data, data.notes))
        print(f"Cache: {data.path} ({data.path.stat().st_size / 1e6:,.1f} MB)")
        print(f"Identity of the files and settings: {data.identity}")
        print(f"Fingerprint: {data.fingerprint}")
    return 0
