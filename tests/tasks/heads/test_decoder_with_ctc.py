import csv

import numpy as np
import pytest
import torch

from seqexp.batching.collate import collate
from seqexp.batching.padded import Padded
from seqexp.batching.plan import Rows
from seqexp.batching.stateful import Stateful
from seqexp.data.cache import prepare
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.device import Machine
from seqexp.training.evaluation import score
from seqexp.training.run import run
from tests import harness
from tests.samples.tidigits import write_pickles
from tests.tasks.heads.subsampling import Strided, subsampling
from tests.training.steps.test_step import epoch_gradient

JOINT = "task=seq2seq", "task.ctc_weight=0.3"


@pytest.mark.parametrize(
    "case", [["dataset.delay=3"], subsampling(Strided, 3)], ids=["delay", "by3"]
)
@torch.no_grad()
def test_the_loss_is_the_weighted_sum_under_padding_and_windows(case):
    experiment = harness.experiment("tidigits", *JOINT, *case)
    data = prepare(experiment.reader)
    joint, corpus = experiment.build_task(data.codec).eval(), data.splits["train"]
    plain = harness.experiment("tidigits", "task=seq2seq", *case).build_task(data.codec).eval()
    unused = plain.load_state_dict(joint.state_dict(), strict=False).unexpected_keys
    assert sorted(unused) == ["head.ctc.bias", "head.ctc.weight"]

    wanted, short = [], 0
    for i in range(len(corpus)):
        batch = collate(corpus, Rows.whole(np.array([i]), corpus.lengths))
        y, lengths, _ = plain(batch, None)
        log_p, labels = joint.head.ctc(y[0, data.codec.delay :]).log_softmax(-1), batch["labels"][0]
        ctc = torch.nn.functional.ctc_loss(log_p, labels, [len(log_p)], [len(labels)], 0, "sum")
        short += bool(ctc.isinf())
        wanted.append(0.3 * ctc.nan_to_num(posinf=0) + 0.7 * plain.head.loss(y, lengths, batch)[0])
    for strategy in (Padded(batch_size=5), Stateful(batch_size=3, window=3)):
        found = score(joint, corpus, strategy, Machine())["loss"]
        np.testing.assert_allclose(found, wanted, rtol=1e-5)
    assert joint.head.inspect(corpus, "train").total() == short
    assert (short > 0) == (data.codec.delay == 0)


def test_windows_give_both_heads_their_whole_gradient():
    case = "tidigits", *JOINT, "dataset.delay=3"
    whole = epoch_gradient(Padded(batch_size=5), *case)
    windows = epoch_gradient(Stateful(batch_size=3, window=2), *case)
    for name in ("head.ctc.weight", "head.decoder.head.weight", "head.decoder.key.weight"):
        assert whole[name].any()
        torch.testing.assert_close(windows[name], whole[name], atol=1e-6, rtol=1e-4)


def test_fine_tuning_may_add_keep_renew_or_drop_the_ctc_layer(tmp_path):
    def weights(name, dataset, *overrides):
        still = "optim.lr=1e-30", "optim.weight_decay=0", "trainer.max_steps=1"
        run(harness.experiment(dataset, "task=seq2seq", *still, *overrides), tmp_path / name)
        return Checkpoints(tmp_path / name).load_best()["weights"]

    plain = weights("plain", "tidigits")
    joint = weights("joint", "tidigits", *JOINT, f"init_from={tmp_path / 'plain'}", "seed=1")
    later = f"init_from={tmp_path / 'joint'}", "seed=2"
    for loaded, source in [
        (plain, joint),
        (weights("kept", "tidigits", *JOINT, *later), joint),
        (weights("dropped", "tidigits", *later), plain),
    ]:
        torch.testing.assert_close(loaded, {name: source[name] for name in loaded})
    write_pickles(tmp_path, 4)
    letters = weights("letters", "speech", *JOINT, *later, f"dataset.root={tmp_path}")
    assert (
        len(letters["head.ctc.bias"])
        == len(letters["head.decoder.head.bias"])
        != len(joint["head.ctc.bias"])
    )


def test_a_report_compares_error_rates_but_not_losses_of_other_weights(cli, tmp_path):
    arguments = harness.arguments("tidigits", "task=seq2seq", "trainer.max_steps=1")
    code, out, _ = cli("-m", *arguments, "task.ctc_weight=0,0.3", "hydra.sweep.dir=s")
    assert code == 0
    assert "differ in what their loss measures" in out
    lines = (tmp_path / "s/report/differences.csv").read_text().splitlines()
    assert [row["metric"] for row in csv.DictReader(lines)] == ["wer", "cer", "ser"]
