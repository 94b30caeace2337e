"""`model=pretrained`, on tiny models with random weights that are saved as the hub's are."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import seqexp
from seqexp import SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare
from seqexp.runs.checkpoints import Checkpoints
from seqexp.tasks.protocols import Sampling
from seqexp.training.run import run
from tests import harness

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("without_pictures")

LIMIT = 12
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
SIZES |= {"max_position_embeddings": LIMIT, "initializer_range": 0.5}
LETTERS = "abcdefghijklmnopqrstuvwxyz"
CASES = {
    "pairs": ("bert", "pairs", "task=classification"),
    "documents": ("bert", "documents", "task=classification"),
    "tagged": ("bert", "tagged"),
    "lm": ("gpt2", "text"),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def word_pieces():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", *LETTERS]
    tokens += [f"##{letter}" for letter in LETTERS]
    return transformers.BertTokenizer(vocab={token: n for n, token in enumerate(tokens)})


def byte_pieces(**names):
    """Id 0 is an ordinary token, as in GPT-2."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<s>", "</s>", "<pad>"]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if "cls_token" in names:
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 257), ("<s>", 256))
    return transformers.TokenizersBackend(tokenizer_object=tokenizer, eos_token="</s>", **names)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder, t = tmp_path_factory.mktemp("hub"), transformers
    torch.manual_seed(0)
    ids = {"vocab_size": 264, "bos_token_id": 256, "eos_token_id": 257}
    gpt2 = t.GPT2Config(n_embd=8, n_head=2, n_layer=1, n_positions=LIMIT, **ids)
    gpt2.initializer_range = 0.5
    roberta = t.RobertaConfig(**ids, **SIZES | {"max_position_embeddings": LIMIT + 2})
    for name, model, tokenizer in [
        ("bert", t.BertForMaskedLM(t.BertConfig(vocab_size=60, **SIZES)), word_pieces()),
        ("roberta", t.RobertaModel(roberta), byte_pieces(cls_token="<s>")),
        ("gpt2", t.GPT2LMHeadModel(gpt2), byte_pieces()),
        ("llama", t.LlamaForCausalLM(t.LlamaConfig(**ids, **SIZES)), byte_pieces(bos_token="<s>")),
        ("scaled", t.CohereForCausalLM(t.CohereConfig(**ids, **SIZES)), byte_pieces()),
    ]:
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return folder


def arguments(hub, name, dataset, *overrides):
    data = [o for o in harness.sample(dataset) if o.startswith(("dataset=", "dataset.root="))]
    small = "trainer.epochs=1", "batching.batch_size=4", "trainer.refit=false", "optim.lr=0.01"
    chosen = "model=pretrained", f"model.name='{hub / name}'", "trainer.baselines=false"
    settings = dict(each.split("=", 1) for each in (*data, *chosen, *small, *overrides))
    return [f"{key}={value}" for key, value in settings.items()]


def experiment(*case):
    return assemble(compose(arguments(*case)))


def untrained(*case):
    """The data, and the task as a new run starts it."""
    chosen = experiment(*case)
    data = prepare(chosen.reader)
    task = chosen.build_task(data.codec)
    task.initialise_parts()
    return data, task.eval()


def vectors(task, corpus):
    rows = Rows.whole(np.arange(len(corpus)), corpus.lengths)
    y, _, _ = task(collate(corpus, rows), None)
    return [row[:length] for row, length in zip(y, corpus.lengths, strict=True)]


def table(folder, header, rows):
    for split in ("train", "dev", "test"):
        lines = (f"{row},{n % 2}\n" for n, row in enumerate(rows))
        (folder / f"{split}.csv").write_text(f"{header},label\n" + "".join(lines))
    return f"dataset.root={folder}", "task=classification"


def theirs(folder):
    model = transformers.AutoModel.from_pretrained(folder)
    return transformers.AutoTokenizer.from_pretrained(folder), lambda **i: model(**i)[0][0]


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_language_model_has_the_loss_that_transformers_gives(hub, name, tmp_path, cli):
    """GPT-2 ties its output layer and has one special token. Llama does neither."""
    lines = ["a!b", "", "héllo !", "x"]
    (tmp_path / "new.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    run(experiment(hub, name, "text", "trainer.epochs=0"), tmp_path / "run")
    ours = json.loads(cli("evaluate", "run", "dataset.root=new.txt").out)
    assert ours["loss"] == pytest.approx(reference_loss(hub / name, lines), abs=1e-5)
    assert "bits_per_byte" in ours


@torch.no_grad()
def reference_loss(name, lines):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    start, end = tokenizer.bos_token_id or tokenizer.eos_token_id, tokenizer.eos_token_id
    each = [torch.tensor([[start, *tokenizer.encode(line), end]]) for line in lines]
    counts = [ids.shape[1] - 1 for ids in each]
    return np.average([model(ids, labels=ids).loss for ids in each], weights=counts)


def test_a_long_text_is_scored_in_windows_that_overlap_by_half(hub, tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.txt").write_text(f"{LETTERS}\nshort\n")
    data, task = untrained(hub, "gpt2", "text", f"dataset.root={tmp_path}")
    _, model = theirs(hub / "gpt2")
    ids = torch.tensor(data.splits["test"].tokens["inputs"][None, :27]).long()
    parts = [model(input_ids=ids[:, s : s + LIMIT])[6 if s else 0 :] for s in (0, 6, 12, 18)]
    torch.testing.assert_close(vectors(task, data.splits["test"])[0], torch.cat(parts))


@pytest.mark.parametrize("name", ["bert", "roberta"])
@pytest.mark.parametrize("dataset", ["pairs", "documents"])
def test_each_window_of_a_text_has_the_special_tokens(hub, name, dataset, tmp_path):
    texts = ["Good film", LETTERS, "x"]
    data, task = untrained(hub, name, dataset, *table(tmp_path, "text", texts))
    tokenizer, model = theirs(hub / name)
    for text, ours in zip(texts, vectors(task, data.splits["test"]), strict=True):
        first, *ids, last = tokenizer.encode(text)
        windows = [[first, *ids[s : s + LIMIT - 2], last] for s in range(0, len(ids), LIMIT - 2)]
        expected = [model(input_ids=torch.tensor([window]))[1:-1] for window in windows]
        torch.testing.assert_close(ours, torch.cat(expected))


@pytest.mark.parametrize("name", ["bert", "roberta"])
def test_two_columns_are_the_tokenizers_pair(hub, name, tmp_path):
    settings = *table(tmp_path, "a,b", ["bad,film", "x,y"]), "dataset.columns.source=[a,b]"
    data, task = untrained(hub, name, "pairs", *settings)
    tokenizer, model = theirs(hub / name)
    for pair, ours in zip(["bad film", "x y"], vectors(task, data.splits["test"]), strict=True):
        torch.testing.assert_close(
            ours, model(**tokenizer(*pair.split(), return_tensors="pt"))[1:-1]
        )


@pytest.mark.parametrize(
    ("name", "positions"), [("bert", [1, 2, 4]), ("roberta", [1, 4, 7]), ("gpt2", [2, 5, 7])]
)
def test_a_word_is_its_first_subword_or_in_a_causal_model_its_last(hub, name, positions, tmp_path):
    for split in ("train", "dev", "test"):
        (tmp_path / f"{split}.txt").write_text("bad O\nxy B-X\nz O\n\nq B-X\n\x7f O\nr O\n")
    data, task = untrained(hub, name, "tagged", f"dataset.root={tmp_path}")
    tokenizer, model = theirs(hub / name)
    ours, with_dropped_word = vectors(task, data.splits["test"])
    torch.testing.assert_close(ours, model(**tokenizer("bad xy z", return_tensors="pt"))[positions])
    assert len(with_dropped_word) == 3


@each_case
def test_a_run_resumes_exactly_and_loads_without_the_models_files(hub, case, tmp_path, cli):
    name, *rest = case
    shutil.copytree(hub / name, tmp_path / name)
    whole = run(experiment(tmp_path, *case, "trainer.max_steps=4"), tmp_path / "whole")
    half = run(experiment(tmp_path, *case, "trainer.max_steps=2"), tmp_path / "run")
    shutil.rmtree(tmp_path / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQEXP_CACHE", str(tmp_path / "empty"))
        assert cli("resume=run", "trainer.max_steps=4").code == 0
        resumed = json.loads(Path("run/result.json").read_text())
        assert resumed["weights_sha256"] == whole["weights_sha256"] != half["weights_sha256"]
        for batching in ("batching=padded", "batching=packed"):
            for size in (1, 7):
                scored = json.loads(
                    cli("evaluate", "run", batching, f"batching.batch_size={size}").out
                )
                assert scored["loss"] == pytest.approx(resumed["test"]["loss"], rel=1e-5)
        (line,) = seqexp.load("run").predict([f"good {LETTERS} film"])
        assert "error" not in line
        if "tagged" in rest:
            assert len(line["prediction"]) == 3
        tuned = experiment(tmp_path, *case, "init_from=run", "trainer.max_steps=1")
        assert run(tuned, tmp_path / "tuned")["status"] == "finished"


@each_case
def test_accumulation_changes_no_dropout(hub, case, tmp_path):
    def weights(name, *overrides):
        sgd = "optim=sgd", "optim.clip=null", "trainer.max_steps=2"
        run(experiment(hub, *case, *sgd, *overrides), tmp_path / name)
        return Checkpoints(tmp_path / name).load_last()["weights"]

    whole = weights("whole")
    torch.testing.assert_close(
        weights("parts", "trainer.accumulate=3"), whole, rtol=1e-4, atol=1e-5
    )
    with pytest.raises(AssertionError):
        torch.testing.assert_close(weights("none", "model.dropout=0"), whole, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "case", [("pairs", "dataset.unit=word"), ("pairs", "dataset.unit=char"), ("documents",)]
)
def test_the_baseline_is_that_of_any_other_model(hub, case, tmp_path):
    """The tokenizer knows "good film" as two subwords, which are fewer than its characters."""
    texts = (f"{'Good film' if n % 2 else 'bad film'}. It isn't {n * 'x'}{n}." for n in range(20))
    settings = *table(tmp_path, "text", list(texts)), "dataset.allow_repeats=true"
    settings += "trainer.max_steps=1", "trainer.baselines=true", "trainer.refit=false"
    ours = run(experiment(hub, "bert", *case, *settings), tmp_path / "pretrained")
    other = run(harness.experiment(*case, *settings), tmp_path / "other")
    assert "TF-IDF" in str(other["baselines"])
    assert ours["baselines"] == other["baselines"]


def test_other_texts_with_the_same_labels_keep_the_head(hub, tmp_path):
    def head(name, texts, *overrides):
        (tmp_path / name).mkdir()
        settings = *table(tmp_path / name, "text", texts), "dataset.allow_repeats=true"
        run(experiment(hub, "bert", "documents", *settings, *overrides), tmp_path / f"{name}-run")
        weights = Checkpoints(tmp_path / f"{name}-run").load_best()["weights"]
        return {key: value for key, value in weights.items() if key.startswith("head.")}

    old = head("old", ["good film", "bad film"])
    start = f"init_from={tmp_path / 'old-run'}", "trainer.epochs=0"
    torch.testing.assert_close(head("new", ["so good", "so bad"], *start), old)


def test_ids_of_characters_are_not_taken_for_the_models(hub, tmp_path):
    for name in ("train", "val"):
        np.arange(200, dtype="<u2").clip(max=2).tofile(tmp_path / f"{name}.bin")
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps({"itos": dict(enumerate("abc"))}))
    with pytest.raises(SeqexpError, match="these ids stand for characters"):
        untrained(hub, "gpt2", "text", f"dataset.root={tmp_path}")


def test_a_sample_goes_on_past_the_limit_and_stops_at_the_models_end(hub, tmp_path):
    _, task = untrained(hub, "llama", "text")
    head = task.head
    sampling = Sampling(seed=0, count=1, temperature=1, bias=0, max_length=20, folder=tmp_path)
    with torch.no_grad():
        head.output.bias[0] = 100
        assert next(head.sample(["hi"], sampling))["sample"] == "hi" + "!" * 20
        head.output.bias[257] = 200
        assert next(head.sample(["hi"], sampling))["sample"] == "hi"


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("bert", "text"), "an encoder would see the very tokens"),
        (("scaled", "text"), "a bias, a scale or a cap"),
        (("gpt2", "text", "batching=stateful"), "model=pretrained needs each sequence whole"),
        (("gpt2", "text", "batching=chunked"), "model=pretrained needs each sequence whole"),
        (("gpt2", "text", "dataset.unit=char"), "has its own tokenizer"),
        (("gpt2", "text", "task.tied=false"), "would discard"),
        (("bert", "tagged", "task=next_tag"), "takes dataset=documents or pairs"),
        (("bert", "documents"), "with task=classification"),
        (("bert", "tidigits"), "takes dataset=documents or pairs"),
        (("bert", "tagged", "model.name=null"), "needs model.name"),
        (("absent", "tagged"), "Cannot load model.name=.*absent"),
    ],
)
def test_refusals(hub, case, message):
    with pytest.raises(SeqexpError, match=message):
        untrained(hub, *case)


def test_another_model_cannot_take_a_runs_place(hub, tmp_path):
    run(experiment(hub, "bert", "tagged", "trainer.max_steps=1"), tmp_path / "old")
    with pytest.raises(SeqexpError, match=r"That run began as .*bert"):
        run(experiment(hub, "roberta", "tagged", f"init_from={tmp_path / 'old'}"), tmp_path / "new")
    with pytest.raises(SeqexpError, match=r"This run's encoder is .*bert"):
        seqexp.load(tmp_path / "old", "model.name=other")


def edited(hub, folder, **changes):
    config = shutil.copytree(hub / "bert", folder / "bert") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    return folder, "bert", "tagged"


def test_weights_or_a_tokenizer_that_the_files_lack_are_not_made_up(hub, tmp_path):
    case = edited(hub, tmp_path, num_hidden_layers=2)
    with pytest.raises(SeqexpError, match="its files lack"):
        untrained(*case)
    for path in (tmp_path / "bert").glob("tokenizer*"):
        path.unlink()
    with pytest.raises(SeqexpError, match="no tokenizer"):
        untrained(*case)


def test_a_models_own_code_never_runs(hub, tmp_path):
    code = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    for name, changes in {
        "unknown": {"model_type": "own"},
        "known": {"attn_implementation": "no_such_kernel"},
    }.items():
        edited(hub, tmp_path / name, auto_map=code, **changes)
        (tmp_path / name / "bert" / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(SeqexpError, match="needs code of its own"):
        untrained(tmp_path / "unknown", "bert", "tagged")
    untrained(tmp_path / "known", "bert", "tagged")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_other_models_do_not_import_transformers(tmp_path):
    words = harness.arguments("tagged", "trainer.max_steps=1")
    program = f"import seqexp, sys; seqexp.fit(*{words}); assert 'transformers' not in sys.modules"
    environment = harness.subprocess_environment()
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)


@pytest.mark.slow
def test_distilgpt2_has_the_loss_that_transformers_gives(tmp_path):
    name, lines = "distilbert/distilgpt2", ["The board approved the merger.", "Costs rose 3%!"]
    try:
        expected = reference_loss(name, lines)
    except OSError:
        pytest.skip(f"{name} cannot be downloaded")
    (tmp_path / "test.txt").write_text("".join(f"{line}\n" for line in lines))
    (tmp_path / "valid.txt").write_text("One line.\n")
    (tmp_path / "train.txt").write_text("Another.\nAnd a third.\n")
    settings = f"dataset.root={tmp_path}", f"model.name={name}", "trainer.epochs=0"
    result = run(experiment(tmp_path, "", "text", *settings), tmp_path / "run")
    assert result["test"]["loss"] == pytest.approx(expected, abs=1e-4)


def test_export_gives_the_weights_and_refuses_a_graph(hub, tmp_path, cli):
    pytest.importorskip("onnxscript")
    run(experiment(hub, "gpt2", "text", "trainer.epochs=0"), tmp_path / "run")
    code, _, err = cli("export", "run")
    assert code == 1
    assert "There is no model.onnx. model=pretrained" in err
    assert (tmp_path / "run/export/model.safetensors").exists()
