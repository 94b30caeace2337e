"""The optimiser's state, which was stored by position and is now stored by parameter name."""

from seqexp.migrations.stored import Content


def name_optimiser_state(checkpoint: Content, groups: list[list[str]]) -> None:
    """This waits until the model is built, since only that tells which parameters were trained.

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
    names = [name for group in ordered for name in group]
    states = updater["optimiser"]["state"]
    updater["optimiser"] = {names[index]: state for index, state in states.items()}
    average = updater.get("average")
    if average:
        average["means"] = dict(zip(sorted(names, key=position), average["means"], strict=True))
