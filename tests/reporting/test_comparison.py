import pytest
import yaml

from seqexp import SeqexpError
from seqexp.reporting.comparison import compare
from seqexp.reporting.loading import find_jobs

RANKS = {"true_rank": [0, 1, 2], "predicted_rank": [0, 1, 1]}


def test_seeds_form_arms_in_a_natural_order(write_run, tmp_path):
    for batching in ("bucketed", "padded"):
        for size in (128, 32):
            for seed in (1, 0):
                write_run({"batching": batching, "model.size": size, "seed": seed}, [seed])
    (comparison,) = compare(find_jobs(tmp_path))
    labels = ["padded / 32", "padded / 128", "bucketed / 32", "bucketed / 128"]
    assert [arm.label for arm in comparison.arms] == labels
    assert comparison.arms[0].score("test", "wer").mean == pytest.approx(0.05)


def test_each_test_set_has_its_own_comparison_and_metrics(write_run, tmp_path):
    write_run({"dataset.root": "a"})
    write_run({"dataset.root": "b"}, errors=[1, 2])
    write_run({"dataset": "documents", "dataset.root": "c"}, outputs=RANKS, monitor="qwk")
    assert [(c.title, c.metrics) for c in compare(find_jobs(tmp_path))] == [
        ("dataset=documents dataset.root=c", ["qwk", "loss"]),
        ("dataset=speech dataset.root=a", ["wer", "loss"]),
        ("dataset=speech dataset.root=b", ["wer", "loss"]),
    ]


@pytest.mark.parametrize(("monitor", "picked"), [("wer", [1, 2]), ("qwk", [2, 1])])
def test_each_arm_is_picked_on_validation_alone(write_run, tmp_path, monitor, picked):
    grid = [("padded", 1, 0.1), ("padded", 2, 0.3), ("chunked", 1, 0.4), ("chunked", 2, 0.2)]
    for batching, lr, valid in [*grid, ("padded", 0, None)]:
        test = {"result": {"test": {monitor: 1 - (valid or 0)}}, "monitor": monitor}
        write_run({"batching": batching, "optim.lr": lr}, valid=[valid], **test)
    (comparison,) = compare(find_jobs(tmp_path), ["optim.lr"])
    assert [arm.settings["optim.lr"] for arm in comparison.arms] == picked


def test_selecting_a_key_that_did_not_vary_is_refused(write_run, tmp_path):
    write_run({"optim.lr": 1})
    write_run({"optim.lr": 2})
    with pytest.raises(SeqexpError, match=r"Did you mean optim\.lr"):
        compare(find_jobs(tmp_path), ["optim.Lr"])


@pytest.mark.parametrize(("monitor", "goal", "times"), [("wer", 0.3, [4, 6]), ("qwk", 0.5, [2, 2])])
def test_the_goal_is_the_best_that_all_reached(write_run, tmp_path, monitor, goal, times):
    common = {"monitor": monitor, "result": {"test": {monitor: 0.5}}}
    write_run({"batching": "padded"}, valid=[0.5, 0.25, 0.1, 0.2], **common)
    write_run({"batching": "chunked"}, valid=[0.6, 0.4, 0.3, 0.35], **common)
    (comparison,) = compare(find_jobs(tmp_path))
    assert comparison.goal == goal
    assert [comparison.cost(arm, "seconds_to_goal").mean for arm in comparison.arms] == times


def test_a_repeated_run_is_not_another_seed(write_run, tmp_path):
    write_run(environment={"started": "2025-02-01"})
    write_run(environment={"started": "2025-01-01"})
    (comparison,) = compare(find_jobs(tmp_path))
    assert [job.name for job in comparison.jobs + comparison.repeats] == ["job00", "job01"]
    assert len(comparison.jobs) == 1


def multirun(command=(), **params):
    return yaml.safe_dump(
        {"hydra": {"overrides": {"task": [*command]}, "sweeper": {"params": params}}}
    )


@pytest.mark.parametrize(
    ("key", "stored", "values"),
    [
        ("model", multirun(["model=gru,lstm,average"]), ["gru", "lstm", "average"]),
        ("model", multirun(["model=gru,failed,lstm"], model="lstm,gru"), ["gru", "lstm"]),
        ("carry", multirun(carry="true,false", seed=0), [True, False]),
        ("optim.lr", multirun(["++optim.lr=1e-2, 0.001"]), [0.01, 0.001]),
        ("model.sizes", multirun(["model.sizes=[8,4],'a,b',[2,1]"]), [[8, 4], "a,b", [2, 1]]),
        # An earlier command ran the value that the list lacks.
        ("model", multirun(["model=gru,average"]), ["lstm", "gru", "average"]),
        ("optim.lr", multirun(["optim.lr=range(3,0,-1)"]), [1, 2, 3]),
        ("model", "hydra: [", ["lstm", "gru"]),
        ("model", "hydra: {overrides: {task: 5}}", ["lstm", "gru"]),
    ],
)
def test_arms_come_in_the_order_that_the_sweep_listed(write_run, tmp_path, key, stored, values):
    for value in reversed(values):
        write_run({key: value})
    (tmp_path / "multirun.yaml").write_text(stored)
    (comparison,) = compare(find_jobs(tmp_path))
    assert [arm.settings[key] for arm in comparison.arms] == values


def test_a_run_that_is_added_to_a_folder_does_not_become_the_baseline(write_run, tmp_path):
    for month, model in enumerate(["qrnn", "gru", "lstm"], 1):
        write_run({"model": model}, environment={"started": f"2025-0{month}-01"})
    assert [arm.label for arm in compare(find_jobs(tmp_path))[0].arms] == ["qrnn", "lstm", "gru"]


def test_an_arm_is_named_by_its_shortcut_even_if_all_have_one(write_run, tmp_path):
    for model in ("lstm", "gru"):
        write_run({"model": model, "task.shortcut": True})
    (comparison,) = compare(find_jobs(tmp_path))
    assert [arm.label for arm in comparison.arms] == ["lstm (with shortcut)", "gru (with shortcut)"]


@pytest.mark.parametrize(
    ("monitor", "others", "main"),
    [
        ("loss", ["accuracy", "auroc"], ["loss", "accuracy"]),
        ("loss", ["accuracy", "span_f1"], ["loss", "span_f1"]),
        ("loss", ["time_loss"], ["loss"]),
        ("auroc", ["accuracy", "auroc"], ["auroc"]),
    ],
)
def test_a_monitored_loss_is_joined_by_the_best_known_metric(
    write_run, tmp_path, monitor, others, main
):
    write_run(result={"monitor": monitor, "test": dict.fromkeys(["loss", *others], 0.5)})
    assert compare(find_jobs(tmp_path))[0].main_metrics == main
