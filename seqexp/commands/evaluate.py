"""Score a run's best checkpoint, and print the result as JSON."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqexp.commands.arguments import run_parser
from seqexp.errors import SeqexpError, counted
from seqexp.utils.atomic import write_text

if TYPE_CHECKING:
    from seqexp.data.cache import Data
    from seqexp.library.model import Trained

log = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    parser = run_parser("evaluate", __doc__)
    parser.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="key=value",
        help="such as batching=stateful, trainer.eval_reset_every=N, or dataset.root=PATH for new "
        "labelled files",
    )
    parser.add_argument(
        "--split", default="test", help="train, valid, test (the default), or a test set's name"
    )
    parser.add_argument(
        "--outputs", type=Path, metavar="FILE", help="write a row for each sequence: .jsonl or .csv"
    )
    parser.add_argument(
        "--by-length", action="store_true", help="add the figures by length and by position"
    )
    options = parser.parse_intermixed_args(arguments)

    from seqexp.library.model import open_trained
    from seqexp.runs.directory import to_json
    from seqexp.runs.summary import describe_notes
    from seqexp.training.by_length import by_length_and_position
    from seqexp.training.device import configured
    from seqexp.training.distributed import join_world
    from seqexp.training.evaluation import evaluate, presented
    from seqexp.training.testing import Tested

    trained = open_trained(options.run, options.overrides, options.trust)
    other_root = any(override.startswith("dataset.root=") for override in options.overrides)
    data = presented(_data(trained, options.run, other_root), trained.task.objective)
    if options.split not in (splits := data.test_sets | data.splits):
        if "train" not in splits and not data.test_sets:
            raise SeqexpError("New files are scored as a test split. Leave --split out.")
        raise SeqexpError(f"There is no split {options.split}. Choose from: {', '.join(splits)}.")
    corpus, experiment = splits[options.split], trained.experiment
    split = options.split if options.split in data.splits else "test"
    log.info("Scoring %s of %s.", counted(len(corpus), f"{options.split} sequences"), data.title)

    with configured(experiment.trainer, join_world()) as machine:
        task = trained.task.to(machine.device)
        counts = {**data.notes.get(split, {}), **task.inspect_split(data.splits[split], split)}
        for line in describe_notes({"files": data.notes.get("files", {}), split: counts}):
            log.info("%s", line)
        how = experiment.strategy, machine, experiment.trainer.eval_reset_every
        if options.split == "test":
            tested = Tested.of(task, data, *how)
            result, sets = tested.whole, {name: own.summary for name, own in tested.sets.items()}
        else:
            result, sets = evaluate(task, corpus, trained.codec, *how), {}
    if machine.world.leads:
        if options.outputs:
            _write_outputs(options.outputs, result.outputs)
        bins = by_length_and_position(task.objective, corpus, result) if options.by_length else {}
        print(to_json(result.summary | bins | ({"test_sets": sets} if sets else {})))
    result.require_finite(options.split)
    return 0


def _write_outputs(path: Path, columns: dict[str, Any]) -> None:
    from seqexp.reporting.predictions import prediction_sheet
    from seqexp.runs.directory import write_rows

    if path.suffix.lower() == ".csv":
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        write_text(path, prediction_sheet(rows))
    else:
        write_rows(path, columns)


def _data(trained: "Trained", run: Path, other_root: bool) -> "Data":
    """The run's own data, wherever it lies now, or else new files under the run's codec."""
    from seqexp.data.cache import prepare
    from seqexp.data.provenance import Provenance, reopen
    from seqexp.data.sources import Sources
    from seqexp.runs.directory import RunDirectory

    directory, reader = RunDirectory(run), trained.experiment.reader
    then = Provenance(**trained.checkpoint["data"])
    if other_root and Sources.of(reader).contents != then.source:
        return prepare(reader, trained.codec)
    settings = (directory.read_config()["dataset"], trained.experiment.config["dataset"])
    before, now = ({**each, "root": None} for each in settings)
    return reopen(reader, trained.checkpoint["codec"], then, before == now)[0]
