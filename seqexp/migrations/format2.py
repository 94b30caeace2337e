"""From format 1 to format 2.

Only the checkpoints of format 2 carry that number. Its other files still say 1, so this migration
gets those too, and changes only what is missing from them.
"""

from typing import Any

from seqexp.migrations.stored import StoredRun

_FOLDS = {"folds": None, "fold": None}
_SETS = {"label_separator": None}
_SPEECH = {**_FOLDS, "bpe_size": 500, "compact": False}
_DATASET_KEYS: dict[str, dict[str, Any]] = {
    "arrays": {**_FOLDS, **_SETS, "symbols": False},
    "documents": {**_FOLDS, **_SETS},
    "events": {**_FOLDS, "columns.clock": None},
    "handwriting": {**_FOLDS, "stride": None},
    "hawkes": _FOLDS,
    "speech": {
        **_SPEECH,
        **_SETS,
        **dict.fromkeys(["train_sets", "valid_sets", "test_sets", "audio_root"]),
        **dict.fromkeys(f"columns.{c}" for c in ("label", "start", "end", "duration", "channel")),
        **{"time_unit": None, "decimal": None, "choose_unit": False, "normalise_text": False},
    },
    "table": {
        **_FOLDS,
        **_SETS,
        **dict.fromkeys(["labels", "columns.clock", "columns.name", "columns.value"]),
    },
    "text": {
        **_FOLDS,
        **{"document": "line", "text_column": "text", "token_dtype": "uint16", "bpe_size": 8192},
        **dict.fromkeys(["format", "tokenizer", "split_at"]),
        **dict.fromkeys(["context", "valid_context", "test_context"]),
    },
    "tidigits": _SPEECH,
}
_FRAMES = {"embedding_size": None, "channels": 0}
_WARPING = {"warping.frames": 0, "warping.every": 50, "warping.features": 0.0}
_TASK_KEYS: dict[str, dict[str, Any]] = {
    "Classification": {"positive_names": None, "shortcut": False, "input_dropout": 0.0},
    "CTC": {**_FRAMES, **_WARPING, "beam": None},
    "Forecasting": dict.fromkeys(["horizon", "quantiles", "season"]),
    "Hierarchical": {"shortcut": False},
    "NextTag": {"positive_names": None},
    "Regression": {"shortcut": False},
    "Seq2Seq": {**_FRAMES, **_WARPING, "ctc_weight": 0.0},
    "Tagging": {"positive_names": None},
}
_TRAINER_KEYS = {
    **dict.fromkeys(["total_tokens", "validate_every", "eval_reset_every", "state_passing"]),
    "compile": False,
}
_OPTIM_KEYS = {"decay_weights_only": False, "groups": None, "ema": None}
_SUGGESTIONS = ("min_steps", "min_count", "shortcut", "input_dropout", "embedding_size")

_SEQUENCE_TASKS = ("CTC", "Seq2Seq", "Classification", "Regression", "Multilabel", "Hierarchical")
_LOSS_NAMES = {"lognormal": "event", "rmtpp": "event", "pen": "pen", "synthesis": "pen"}


def migrate(run: StoredRun) -> None:
    # Every config of format 2 has this key, unless it belongs to a resumed run of format 1.
    if "init_zero" not in run.config:
        _config(run)
    if run.result.get("status") == "finished":
        _result(run)
    if run.environment:
        _environment(run)
    if run.checkpoint:
        _checkpoint(run)


def _config(run: StoredRun) -> None:
    config = run.config
    config["init_zero"] = []
    run.fill("trainer", _TRAINER_KEYS)
    run.fill("task", _TASK_KEYS.get(run.class_of("task"), {}))
    if run.class_of("optim"):
        run.fill("optim", _OPTIM_KEYS)
    else:
        run.keep(f"optim.{key}" for key in _OPTIM_KEYS)

    # A user's reader may not take the keys of the dataset whose file it was run with.
    dataset = config["choices"]["dataset"]
    reader = run.class_of("dataset").lower()
    if reader:
        run.fill("dataset", _DATASET_KEYS.get(reader, {}))
    else:
        keys = _DATASET_KEYS.get("text" if dataset == "ptb" else dataset, _FOLDS)
        run.keep(f"dataset.{key}" for key in keys)

    run.keep(["model.parameters", "model.suggests.lr"])
    run.keep(f"dataset.suggests.{key}" for key in _SUGGESTIONS)
    _keep_fixed_defaults(run, dataset)


def _keep_fixed_defaults(run: StoredRun, dataset: str) -> None:
    """These now follow the model or the data. A run with another value had chosen that."""
    suggests = run.config["dataset"].get("suggests", {})
    fixed = {"optim.lr": suggests.get("lr")}
    if dataset in ("arrays", "documents", "events", "table"):
        fixed["batching.tokens_per_step"] = suggests.get("tokens_per_step")
        fixed |= {"trainer.epochs": suggests.get("epochs"), "trainer.patience": 10}
        fixed["dataset.min_count"] = 3
    for key, default in fixed.items():
        section, name = key.split(".")
        if run.config[section].get(name) == default:
            run.keep([key])


def _result(run: StoredRun) -> None:
    result, batching = run.result, run.config["batching"]
    name = _LOSS_NAMES.get(run.config["choices"]["task"])
    keys = ["task.class_weights", "task.scale_floor"]
    result.setdefault("loss_measures", [f"{name} likelihood" if name else None, keys])
    if result.get("baseline"):
        result.setdefault("baselines", [result["baseline"]])

    windowed = run.class_of("batching") in ("Chunked", "Stateful")
    cut = result.get("training_length") in (None, batching.get("window"))
    has_sequence_loss = run.class_of("task") in _SEQUENCE_TASKS
    result.setdefault("stale_gradients", windowed and cut and has_sequence_loss)


def _environment(run: StoredRun) -> None:
    """Format 1 has one hash for seqexp's code and the user's together."""
    targets = [run.config[section].get("_target_") for section in ("dataset", "model", "task")]
    custom = [str(target) for target in targets if not str(target).startswith("seqexp.")]
    for start in (run.environment, *run.environment.get("resumed", ())):
        digest = start.get("code_sha256", "")
        start.setdefault("seqexp_sha256", "" if custom else digest)
        start.setdefault("own_code_sha256", dict.fromkeys(custom, digest))


def _checkpoint(run: StoredRun) -> None:
    checkpoint = run.checkpoint
    checkpoint["data"] = {
        "source": checkpoint.pop("source"),
        "fingerprint": checkpoint.pop("fingerprint"),
        "sizes": run.result.get("splits", {}),
        "notes": run.result.get("notes", {}),
        # Format 1 recorded nothing more, so its data is checked by its files and sizes alone.
        "version": 0,
        "code": [],
        "checksums": {},
        "samples": {},
    }
    checkpoint.pop("base_codec", None)
    # Every task with a loss for each token joined running text. Other tasks ignore this.
    checkpoint["joins"] = True
    for share in checkpoint.get("lanes", ()):
        share["device"] = "cpu"
