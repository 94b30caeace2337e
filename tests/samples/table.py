import numpy as np

VARIANTS = {
    "weighted": [
        "task=classification",
        "task.class_weights=balanced",
        "dataset.columns.group=site",
    ],
    "regression": ["task=regression", "dataset.columns.label=cost"],
    "tagging": ["task=tagging", "dataset.columns.label=state", "dataset.cutoffs=[2024-01-13]"],
    "token_regression": ["task=token_regression", "dataset.columns.label=pulse"],
    "next_tag": ["task=next_tag", "dataset.columns.label=state"],
    "forecasting": ["task=forecasting", "dataset.columns.label=pulse"],
    "masked": ["task=masked", "model=lstm", "task.share=0.4", "task.span=1"],
    "horizon": [
        "task=forecasting",
        "dataset.columns.label=pulse",
        "dataset.cutoffs=[2024-01-11,2024-01-14]",
        "task.horizon=5",
        "task.quantiles=[0.1,0.5,0.9]",
    ],
    "known": [
        "task=forecasting",
        "dataset.forecast=[pulse]",
        "dataset.columns.known=[state,cost]",
        "dataset.cutoffs=[2024-01-11,2024-01-14]",
        "task.horizon=3",
    ],
}


def write(folder):
    """Rows in any order, with gaps in every column but the id and the time."""
    random, start = np.random.default_rng(0), np.datetime64("2024-01-01T00")

    def sometimes(value):
        return value if random.random() < 0.8 else ""

    rows = [
        f"s{stay},{start + hour}:00,{sometimes(round(random.normal(80, 9)))},"
        f"{sometimes(random.choice(['calm', 'sore', 'ill']))},site{stay % 7},{stay * 1.5},"
        f"{['home', 'ward'][stay % 3 == 0] if stay != 5 else ''}\n"
        for stay in range(34)
        for hour in random.choice(400, size=random.integers(3, 12), replace=False)
    ]
    header = "id,time,pulse,state,site,cost,label\n"
    (folder / "stays.csv").write_text(header + "".join(random.permutation(rows)))
    return [f"dataset.root={folder / 'stays.csv'}"]


def labels_for(task, folder):
    if task in ("token_multilabel", "next_multilabel"):
        return ["dataset.columns.label=state"]
    if task in ("ctc", "seq2seq"):
        return ["dataset.columns.label=site", *["task.infeasible=skip"] * (task == "ctc")]
    return VARIANTS.get(task, [None])[1:]
