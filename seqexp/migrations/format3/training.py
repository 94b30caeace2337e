"""The trainer's keys, and its part of a checkpoint."""

from seqexp.migrations.stored import Content, StoredRun


def migrate(run: StoredRun) -> None:
    run.fill(
        "trainer",
        {"check": True, "significance": None, "refit": False, "baselines": "auto", "solve": "auto"},
    )
    run.fill("dataset", {"weights": None})
    kind = run.class_of("batching")
    run.fill("batching", {"order": "random", "bin_size": 1000})
    run.fill("batching", {"cost": "linear", "quadratic_length": 1000})
    run.fill("batching", {"start_size": None, "start_window": None, "ramp_epochs": 0.25})
    # A user's class may be a subclass of either.
    run.fill("batching", {"best_fit": False if kind in ("Packed", "") else None})
    run.fill("batching", {"reshuffle": False if kind in ("Stateful", "") else None})
    run.fill("trainer", {"recompute_window": None, "memory": None, "tf32": "auto"})
    run.fill("trainer", {"checkpoint_activations": False, "stop_diverged": False})
    if "peak_memory_bytes" in run.result:
        # It counted libraries and earlier jobs too, so it must not be averaged with today's.
        run.result["process_memory_bytes"] = run.result["peak_memory_bytes"]
        run.result["peak_memory_bytes"] = None
    checkpoint = run.checkpoint
    if checkpoint:
        progress = checkpoint["progress"]
        progress["stale_validations"] = progress.pop("stale_epochs")
        progress["divergence"] = {}
        progress["spent"] = {"setup": 0.0, **progress["spent"]}
    if "lanes" in checkpoint:
        checkpoint |= {"buffers": [], "divisions": [], "callbacks": []}
    if "updater" in checkpoint:
        checkpoint["updater"]["groups"] = []
    if "rate" in checkpoint:
        checkpoint["lr"] = checkpoint.pop("rate")


def name_optimiser_state(checkpoint: Content, groups: list[list[str]]) -> None:
    """Key the optimiser's state by parameter name, where it was stored by position.

    This waits until the model is built, since only that tells which parameters were trained.

    Args:
        groups: The names of the trained parameters in each of the optimiser's groups.
    """
    updater = checkpoint["updater"]
    if "param_groups" not in updater["optimiser"]:
        return
    # Parameters, and groups by their first one, were in the order of the stored weights.
    position = {name: index for index, name in enumerate(checkpoint["weights"])}.__getitem__
    ordered = [sorted(group, key=position) for group in groups]
    ordered.sort(key=lambda group: position(group[0]))
    stored_sizes = [len(group["params"]) for group in updater["optimiser"]["param_groups"]]
    if stored_sizes != [len(group) for group in ordered]:
        raise ValueError("the optimiser had other groups of parameters")
    names = [name for group in ordered for name in group]
    states = updater["optimiser"]["state"]
    updater["optimiser"] = {names[index]: state for index, state in states.items()}
    average = updater.get("average")
    if average:
        average["means"] = dict(zip(sorted(names, key=position), average["means"], strict=True))
