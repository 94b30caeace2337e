"""Masked prediction: its masks, its baselines, and that nothing gives a hidden value away."""

import numpy as np
import pytest
import soundfile
import torch

import seqexp
from seqexp import Padded, SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.runs.checkpoints import Checkpoints
from seqexp.tasks.encoders.symbols import SymbolEncoder
from seqexp.tasks.heads.masked import MaskedFrames, MaskedRows, MaskedSymbols
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate, presented
from seqexp.training.results import Baselines
from seqexp.training.run import run
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen"]
CONFORMER = "model=conformer", "dataset.lookahead=18", "dataset.mels=12"


def built(*case):
    experiment = harness.experiment(*case, "task=masked")
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    return task, presented(data, task.objective)


def whole(corpus, **noise):
    return collate(corpus, Rows.whole(np.arange(len(corpus)), corpus.lengths), **noise)


def words(folder, random):
    rows = (f"{' '.join(random.choice(WORDS, 12))},{n % 2}\n" for n in range(300))
    (folder / "all.csv").write_text("text,label\n" + "".join(rows))
    return [f"dataset.root={folder / 'all.csv'}"]


def sentences(folder, random):
    """A sentence repeats one word, so a model that saw any of it would know the rest."""
    texts = (" ".join(f"{w.title()} {w} {w}!" for w in random.choice(WORDS, 8)) for _ in range(300))
    rows = (f"{text},{n % 2}\n" for n, text in enumerate(texts))
    (folder / "all.csv").write_text("text,label\n" + "".join(rows))
    return [f"dataset.root={folder / 'all.csv'}", "task.embedding_size=16"]


def hiss(folder, random):
    for number in range(40):
        soundfile.write(folder / f"{number}.wav", 0.1 * random.normal(size=24000), 8000)
    return [f"dataset.root={folder}", "dataset.mfccs=3", "dataset.stride=1", "task.span=1"]


def gaps(folder, random):
    """Half of the values are missing, and so repeat an earlier one."""
    values = random.normal(size=(200, 40, 2))
    values[random.random(values.shape) < 0.5] = np.nan
    np.savez(folder / "all.npz", values=values)
    return [f"dataset.root={folder / 'all.npz'}", "task.span=1"]


def show_symbols(monkeypatch):
    monkeypatch.setattr(MaskedSymbols, "_hide", lambda _, encoder, *inputs: encoder(*inputs))


def drop_guard(monkeypatch):
    monkeypatch.setattr("seqexp.data.readers.speech.codec.WINDOW_REACH", 0)
    monkeypatch.setattr("seqexp.data.readers.speech.codec.MFCC_REACH", 0)


def hide_own_token_only(monkeypatch):
    blank = MaskedFrames._blank

    def own(self, serials, hidden):
        return blank(self, serials, hidden) & hidden(serials)[..., None]

    monkeypatch.setattr(MaskedFrames, "_blank", own)


def keep_fillings(monkeypatch):
    masks = MaskedRows._masks

    def own(self, batch, hidden, counts):
        return {"blank": masks(self, batch, hidden, counts)["blank"] & (counts[..., None] > 0)}

    monkeypatch.setattr(MaskedRows, "_masks", own)


MFCC = "dataset.features=mfcc", "task.share=0.03"
NOISE = {
    "spellings": (words, show_symbols, "pairs", "encoder=words_and_characters"),
    "subwords": (words, show_symbols, "pairs", "model=cnn", "model.bag_size=8"),
    "sentences": (sentences, show_symbols, "documents"),
    "stacked frames": (hiss, hide_own_token_only, "speech"),
    "differences": (hiss, drop_guard, "speech", *MFCC),
    "fillings": (gaps, keep_fillings, "arrays"),
}


def loss_over_chance(folder, write, dataset, *overrides):
    (folder / "data").mkdir()
    files = write(folder / "data", np.random.default_rng(0))
    model = "model.hidden_size=24", "model.num_layers=1", "model.dropout=0", "optim.lr=0.02"
    budget = "trainer.epochs=8", "batching.batch_size=8", "dataset.holdout=0.25"
    case = dataset, "task=masked", *files, *model, *budget, *overrides
    result = run(harness.experiment(*case), folder / "run")
    return result["test"]["loss"] / result["baselines"][0]["loss"]


@pytest.mark.parametrize("name", NOISE)
def test_independent_noise_scores_at_chance(name, tmp_path):
    write, _, *case = NOISE[name]
    assert 0.97 < loss_over_chance(tmp_path, write, *case) < 1.1


@pytest.mark.slow
@pytest.mark.parametrize("name", NOISE)
def test_a_leak_is_caught(name, tmp_path, monkeypatch):
    write, plant, *case = NOISE[name]
    plant(monkeypatch)
    assert loss_over_chance(tmp_path, write, *case) < 0.9


@pytest.mark.parametrize("features", [("dataset.features=logmel",), MFCC, CONFORMER])
@torch.no_grad()
def test_no_sample_of_a_scored_frame_reaches_the_model(features, tmp_path):
    """Overlapping windows leak too little for a short training to show."""
    files = hiss(tmp_path, np.random.default_rng(0))
    task, data = built("speech", *files, *features, "dataset.compact=false")
    samples = 0.1 * np.random.default_rng(1).normal(size=16000)

    def encoded(samples):
        record = seqexp.Record("new", data.codec.accept((samples, 8000)))
        corpus = seqexp.data.corpus.Corpus.from_examples([data.codec.encode(record, {})])
        batch = whole(task.head.presented(corpus))
        return task.eval().inputs(batch, None)[0], batch["hidden_targets"][0].nonzero()[:, 0]

    before, scored = encoded(samples)
    assert len(scored)
    reach = 100 + (4 * 80 if features == MFCC else 0)
    for centre in (80 * scored).tolist():
        samples[max(0, centre - reach) : centre + reach] = 0.5
    assert torch.equal(encoded(samples)[0], before)


@pytest.mark.parametrize("dataset", ["tagged", "documents", "tidigits", "table"])
def test_training_masks_are_new_and_evaluation_masks_are_fixed(dataset):
    task, data = built(dataset)
    corpus = data.splits["train"]

    def mask(training, **noise):
        batch = whole(corpus, **noise)
        task.train(training)(batch, None)
        return tuple(batch.real("hidden_targets").tolist())

    noises = [{"seed": 1, "epoch": 0}, {"seed": 1, "epoch": 1}, {"seed": 2, "epoch": 0}]
    assert len({mask(True, **noise) for noise in noises}) == 3
    assert {mask(False, **noise) for noise in noises} == {tuple(corpus.tokens["hidden_targets"])}


@pytest.mark.parametrize("dataset", ["tagged", "table"])
def test_a_stopped_run_resumes_bit_for_bit(dataset, tmp_path):
    case = dataset, "task=masked", "task.share=0.4"
    run(harness.experiment(*case, "trainer.max_steps=3"), tmp_path / "stopped")
    resumed, straight = (run(harness.experiment(*case), tmp_path / n) for n in ("stopped", "new"))
    assert resumed["weights_sha256"] == straight["weights_sha256"]


def test_the_share_is_hidden_in_spans(tmp_path):
    np.savez(tmp_path / "a.npz", values=np.random.default_rng(0).normal(size=(10, 5000, 1)))
    _, data = built("arrays", f"dataset.root={tmp_path / 'a.npz'}", "task.share=0.3", "task.span=4")
    hidden = data.splits["train"].tokens["hidden_targets"]
    assert hidden.mean() == pytest.approx(0.3, abs=0.02)
    runs = np.diff(np.flatnonzero(np.diff(hidden[1:5000])))
    assert (runs % 4 == 0).all()


def test_the_baselines_see_what_the_model_sees(tmp_path):
    """Each sequence is a line of its own, which interpolation recovers but for its last rows."""
    slopes = np.random.default_rng(0).normal(size=(40, 1, 2))
    np.savez(tmp_path / "a.npz", values=slopes * np.arange(200)[:, None])
    task, data = built("arrays", f"dataset.root={tmp_path / 'a.npz'}")
    outputs = Baselines(task.head, data).outputs
    mean, own_mean, line = (each["loss"].sum() / each["targets"].sum() for each in outputs.values())
    test = data.splits["test"].tokens
    assert mean == pytest.approx((test["values"][test["hidden_targets"] > 0] ** 2).mean(), rel=1e-4)
    assert line < 1e-3 * own_mean < 1e-3 * mean

    np.savez(tmp_path / "b.npz", values=np.random.default_rng(0).normal(size=(40, 200, 2)))
    task, data = built("arrays", f"dataset.root={tmp_path / 'b.npz'}")
    outputs = Baselines(task.head, data).outputs
    assert outputs["linear interpolation"]["loss"].sum() > outputs["training mean"]["loss"].sum()


def test_the_unigram_baseline_is_a_new_head_without_its_weights():
    task, data = built("tagged", "encoder=characters", "task.share=0.5")
    train, test = data.splits["train"], data.splits["test"]
    counts = torch.tensor(train.tokens["inputs"]).bincount() + 1
    torch.testing.assert_close(task.head.output.bias.data, (counts / counts.sum()).log())
    task.head.output.weight.data.zero_()
    outputs = evaluate(task, test, data.codec, Padded(batch_size=2), Machine()).outputs
    for name, column in task.head.baseline(train, test)[1].items():
        np.testing.assert_allclose(outputs[name], column, rtol=1e-5)


def test_neither_constant_columns_nor_history_are_targets():
    task, data = built("table", "dataset.cutoffs=[2024-01-11,2024-01-14]", "task.share=0.99")
    assert [data.codec.numeric[column] for column in task.head.columns] == ["pulse"]
    known = [(~corpus.tokens["missing"][:, 0]).sum() for corpus in data.splits.values()]
    scored = [task.head.targets(corpus).sum() for corpus in data.splits.values()]
    measured = sum((~c.tokens["missing"][:, 0]).sum() for c in built("table")[1].splits.values())
    assert sum(scored) <= measured < sum(known)


FINE_TUNED = {
    "tagging": ("tagged",),
    "seq2seq": ("pairs",),
    "hierarchical": ("documents",),
    "ctc": ("speech", *CONFORMER),
    "classification": ("table",),
    "regression": ("arrays",),
}


@pytest.mark.parametrize("task", FINE_TUNED)
def test_fine_tuning_starts_from_the_whole_encoder_and_backbone(task, tmp_path):
    case = FINE_TUNED[task]
    masked = harness.experiment(*case, "task=masked", "task.share=0.9", "trainer.max_steps=2")
    assert not masked.backbone.func.causal
    run(masked, tmp_path / "masked")
    settings = [f"init_from={tmp_path / 'masked'}", "freeze=[encoder,backbone]"]
    settings += ["task.infeasible=skip"] * (task == "ctc")
    if task == "regression":
        settings[1] = "freeze=[backbone]"  # The encoder of numbers has no weights.
    tuned = harness.experiment(*case, f"task={task}", *settings, "trainer.max_steps=1")
    run(tuned, tmp_path / "tuned")

    old, new = (Checkpoints(tmp_path / name).load_best() for name in ("masked", "tuned"))
    body = [{k: v for k, v in c["weights"].items() if k[:5] != "head."} for c in (old, new)]
    torch.testing.assert_close(*body, rtol=0, atol=0)
    assert old["data"]["assignment"] == new["data"]["assignment"]


def test_a_masked_run_embeds_intact_input_and_refuses_to_predict(tmp_path):
    run(harness.experiment("tagged", "task=masked", "task.share=0.9"), tmp_path)
    model = seqexp.load(tmp_path)
    vectors = model.embed(["Ann saw Bo", "the big dog", "Ann saw Bo"])
    np.testing.assert_allclose(vectors[0], vectors[2], atol=1e-6)
    assert np.abs(vectors[0] - vectors[1]).max() > 1e-3
    with pytest.raises(SeqexpError, match="no prediction for new input"):
        model.predict(["Ann saw Bo"])


@pytest.mark.parametrize("layout", ["folder", "manifest", "kaldi", "classes"])
def test_speech_needs_no_transcripts(layout, tmp_path):
    names = [f"{'ab'[n % 2]}/{n}.wav" if layout == "classes" else f"{n}.wav" for n in range(20)]
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        soundfile.write(tmp_path / name, np.random.default_rng(number).random(800), 8000)
    if layout == "manifest":
        (tmp_path / "all.csv").write_text("\n".join(["path", *names]))
    if layout == "kaldi":
        (tmp_path / "wav.scp").write_text("".join(f"u{name} {name}\n" for name in names))
    case = "speech", f"dataset.root={tmp_path}"
    splits = built(*case)[1].splits
    assert [len(corpus) for corpus in splits.values()] == [16, 2, 2]
    if layout == "classes":
        labelled = prepare(harness.experiment(*case, "task=classification").reader).splits
        assert labelled["test"].all_texts("id") == splits["test"].all_texts("id")
    with pytest.raises(SeqexpError):
        prepare(harness.experiment(*case, "task=ctc").reader)


@pytest.mark.parametrize("dataset", ["documents", "pairs"])
def test_a_table_of_texts_needs_no_labels_and_keeps_its_authors_apart(dataset, tmp_path):
    random = np.random.default_rng(0)
    rows = [f"{' '.join(random.choice(WORDS, 6))},a{n % 20}" for n in range(100)]
    tables = {"bare": ["text,author_id", *rows], "labelled": ["text,author_id,label"]}
    tables["labelled"] += [f"{row},{'xyz'[n % 3]}" for n, row in enumerate(rows)]
    for name, lines in tables.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "all.csv").write_text("\n".join(lines))
    bare, labelled = ((dataset, f"dataset.root={tmp_path / name}") for name in tables)
    classes = prepare(harness.experiment(*labelled, "task=classification").reader)
    for case in (bare, labelled):
        data = built(*case)[1]
        assert data.grouped_by == "author_id"
        assert data.splits["test"].all_texts("id") == classes.splits["test"].all_texts("id")
    with pytest.raises(SeqexpError, match=r"label|target"):
        prepare(harness.experiment(*bare, "task=classification").reader)


class Smoothing(SymbolEncoder):
    def embed(self, batch):
        return super().embed(batch).cumsum(dim=1)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("speech", "dataset.normalise=utterance"), "give away the mean"),
        (("table", "dataset.columns.ignore=[pulse]"), "no numeric column changes"),
        (("pairs", f"encoder._target_={__name__}.Smoothing"), "reads each token alone"),
        (("text", "task.share=0"), "task.share"),
    ],
)
def test_what_cannot_be_masked_is_refused(case, message):
    with pytest.raises(SeqexpError, match=message):
        built(*case)


def test_a_forecasters_changes_are_refused_as_inputs(tmp_path):
    run(harness.experiment("arrays", "task=forecasting", "dataset.split_by=id"), tmp_path / "old")
    masked = harness.experiment("arrays", "task=masked", "model=lstm", f"init_from={tmp_path}/old")
    with pytest.raises(SeqexpError, match="would give hidden values away"):
        run(masked, tmp_path / "new")
