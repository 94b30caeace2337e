import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqexp
from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.split_names import RunSplits
from seqexp.data.targets import TokenClass
from seqexp.readers import Tagged
from seqexp.training.run import run
from tests import harness
from tests.samples import tagged


def conllu(*rows):
    def line(row):
        cells = [*row.split("/"), *"_" * 10][:10]
        return row if row.startswith("#") or not row else "\t".join(cells)

    return "".join(f"{line(row)}\n" for row in rows)


TREEBANK = conllu(
    *("# newdoc id = one", "# sent_id = s1", '# text = Vámonos "ya" #1'),
    *("1-2/Vámonos", "1/Vamos/ir/VERB/v/Mood=Imp|Number=Plur", "2/nos/yo/PRON/p"),
    *('3/"/"/PUNCT/f', "3.1/gone/go/VERB/v", "4/#1/#1/NUM/z", "5/10 000/_/_/z", ""),
    *("# newdoc", "1/_/_/SYM/x", ""),
)
COLUMNS = """-DOCSTART- -X- -X- O

" " O O
EU NNP B-NP B-ORG
# # I-NP O
NA NNP I-NP B-LOC

-DOCSTART- -X- -X- O

#tbt NN B-NP O
"""


def read(folder, files, **settings):
    for name, text in files.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(Tagged(root=str(folder), **settings).records())


def test_conllu_without_its_ranges_empty_nodes_and_comments(tmp_path):
    first, second = read(tmp_path, {"xx-ud-train.conllu": TREEBANK, "xx-ud-train.txt": "Raw."})
    assert (first.id, first.data) == ("s1", ["Vamos", "nos", '"', "#1", "10 000"])
    assert first.tags == ["VERB", "PRON", "PUNCT", "NUM", ""]
    assert (second.data, second.tags) == (["_"], ["SYM"])
    assert first.group != second.group
    assert read(tmp_path, {}, columns={"tag": "XPOS"})[0].tags == list("vpfzz")


@pytest.mark.parametrize(
    "saved",
    [
        COLUMNS,
        COLUMNS.replace(" ", "\t"),
        COLUMNS.replace(" ", "   ").replace("\n", " \n"),
        "\ufeff" + COLUMNS.replace("\n", "\r\n").rstrip(),
        "\n\n# A comment of some words.\n# id = 3\n" + COLUMNS.replace("\n\n", "\n\t\n\n"),
        "Word POS Chunk Tag\n" + COLUMNS,
        "tokens pos chunk ner_tags\n" + COLUMNS,
        "# this is it\n# sent_id=1\n" + COLUMNS.replace("\n-DOC", "\n\ufeff-DOC"),
    ],
    ids=["spaces", "tabs", "aligned", "windows", "comments", "header", "other header", "joined"],
)
def test_columns_with_bare_quotation_marks_and_words_that_begin_with_a_hash(tmp_path, saved):
    first, second = read(tmp_path, {"eng.train": saved})
    assert (first.data, first.tags) == (['"', "EU", "#", "NA"], ["O", "B-ORG", "O", "B-LOC"])
    assert (second.data, second.tags) == (["#tbt"], ["O"])
    assert first.group != second.group


def test_conll_2003s_names_give_the_splits_and_a_number_picks_a_column(tmp_path):
    files = dict.fromkeys(["eng.train", "eng.testa", "eng.testb"], COLUMNS)
    records = read(tmp_path, files, columns={"tag": "-2"})
    assert {r.id: r.split for r in records[::2]} == {
        "eng.train:1": "train",
        "eng.testa:1": "valid",
        "eng.testb:1": "test",
    }
    assert records[0].tags == ["O", "B-NP", "I-NP", "I-NP"]


def test_a_column_that_numbers_the_words_is_not_the_word(tmp_path):
    (record,) = read(tmp_path, {"a.tsv": "#\tsource\t[2009]\n1\tBonn\tB-LOC\n2\t7\tO\n"})
    assert (record.data, record.tags) == (["Bonn", "7"], ["B-LOC", "O"])


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("a X\nNew York X\nb X\n", {}, "line 2 has 3 filled column"),
        ("a\tX\nb\t\nc\tX\n", {}, "line 2 has 1 filled column"),
        ("a O\n#tbt\nb O\n", {}, "line 2 has 1 filled column"),
        ("1\ta\tO\n1\tb\tO\n2\tc\tO\n", {}, "does not count a sentence's words"),
        ("1\ta\tO\t-\n2\tb\tB-LOC\tann\n", {}, "tag=3 .O, B-LOC. or"),
        ('a\tO\n""""\tO\n', {}, "line 2 is quoted"),
        ("a\nb\n", {}, "no column of tags"),
        ("", {}, "has no words"),
        (TREEBANK, {"columns": {"tag": "upostag"}}, "Did you mean upos"),
        ("a X\n", {"columns": {"tag": "3"}}, "columns 1 to 2"),
        (b"caf\xe9 X\n", {}, "is not utf-8 text"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_cannot_be_read_is_named(tmp_path, text, settings, message):
    with pytest.raises(SeqexpError, match=rf"(?=.*train\.txt).*{message}"):
        read(tmp_path, {"train.txt": text}, **settings)


def test_the_irish_treebank_has_its_published_sizes(real_data):
    records = list(Tagged(root=str(real_data / "ud-irish")).records())
    assert (len(records), sum(len(record.data) for record in records)) == (1020, 23_686)


def test_a_run_tags_columns_sentences_and_lists_alike(cli, tmp_path):
    settings = ["optim.lr=0.03", "model.dropout=0", "model.num_layers=1", "trainer.epochs=6"]
    # The usual few sentences would be learned by heart, and not by their rule.
    settings += [*tagged.write(tmp_path, train=400, dev=60), "batching.batch_size=16"]
    result = run(harness.experiment("tagged", "model.hidden_size=16", *settings), tmp_path / "run")
    assert result["test"]["span_f1"] == 1
    words, tags = ["Ann", "Bo", "saw", "Cy"], ["B-PER", "I-PER", "O", "B-PER"]
    files = {"words.txt": "\n".join(words), "lines.txt": " ".join(words) + "\nthe dog\n"}
    files["tags.conll"] = "".join(f"{word} 1 X O\n" for word in words)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        line = json.loads(cli("predict", "run", name).out.splitlines()[0])
        assert (line["words"], line["prediction"]) == (words, tags)
    lines = seqexp.load("run").predict([words, " ".join(words)])
    assert [line["prediction"] for line in lines] == [tags, tags]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.txt", "Ann saw Bo\n\nBo ran far\n", ["Ann saw Bo", "Bo ran far"]),
        ("a.txt", "#tbt was fun\nhello\n", ["#tbt was fun", "hello"]),
        ("a.tsv", "Ann saw Bo\nBo ran far\n", ["Ann saw Bo", "Bo ran far"]),
        ("a.txt", "Bo left the U.S.\n", ["Bo left the U.S."]),
        ("a.txt", "Bo is at IBM\nAnn left NATO\n", ["Bo is at IBM", "Ann left NATO"]),
        ("a.txt", "Bo is at IBM\nAnn is at NATO\n", ["Bo is at IBM", "Ann is at NATO"]),
        ("a.txt", "Ann NNP\nran VBD\n\nBo NNP\nsat VBD\n", ["Ann ran", "Bo sat"]),
        ("a.jsonl", '{"tokens": ["Ann", "ran"], "ids": [1, 2]}', ["Ann ran"]),
        ("a.conllu", conllu("1/Words/word/NOUN/_/_/_/_/_/a", "2/fly"), ["Words fly"]),
        ("a.txt", "Ann B-PER\nran O\n", ["Ann ran"]),
        ("a.conll", "1\tAnn\n2\tran\n", ["Ann ran"]),
        ("a.tsv", "word\ttag\nAnn\t\nran\t\n", ["Ann ran"]),
        ("a.tsv", "word\nAnn\nran\n", ["Ann ran"]),
    ],
)
def test_no_word_of_an_input_is_lost_and_no_tag_becomes_one(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    found = (record.data for record in Tagged(columns={"tag": "4"}).read_inputs(tmp_path / name))
    assert [x.strip() if isinstance(x, str) else " ".join(x) for x in found] == words


def test_a_split_in_another_format_is_not_passed_over_in_silence(tmp_path, caplog):
    read(tmp_path, {"train.conll": "a X O\n", "test.txt.gz": ""})
    Tagged().sources(tmp_path)
    assert f"In {tmp_path}, these are not read: test.txt.gz." in caplog.text
    with pytest.raises(SeqexpError, match="need the same columns"):
        read(tmp_path, {"test.conll": "a X\n"})


def test_copies_of_a_sentence_stay_in_one_split(tmp_path):
    (tmp_path / "all.txt").write_text("".join(f"w{n % 20} O\n\n" for n in range(80)))
    splits = prepare(Tagged(root=str(tmp_path))).splits.values()
    assert sum(len(set(corpus.all_texts("words"))) for corpus in splits) == 20


WORDS, TAGS = ["Ann", "Lee", "saw", "Rome"], ["B-PER", "I-PER", "O", "B-LOC"]


def sentences_as(line, first=""):
    rows = list(enumerate(zip(WORDS, TAGS, strict=True)))
    blocks = (
        "".join(line.format(s=s, n=n, w=w, t=t, letter="abcdefghi"[s]) + "\n" for n, (w, t) in rows)
        for s in range(9)
    )
    return first + "\n".join(blocks)


@pytest.mark.parametrize(
    ("text", "role", "number"),
    [
        (sentences_as("{n} {w} {t} O"), "tag", "3"),
        (sentences_as("{n} {w} {t} O", first="0 Bonn B-ORG B-LOC\n\n"), "tag", "3"),
        (sentences_as("{w} {t} {t}"), "tag", "2"),
        (sentences_as("news/doc 0 {n} {w} {t}"), "word", "4"),
        (sentences_as("s{s}_{n} {w} {t}"), "word", "2"),
        (sentences_as("{n} {s}{n} {w} {t}"), "word", "3"),
    ],
    ids=["empty", "nested", "predicted", "document", "id", "offset"],
)
def test_a_column_that_is_in_doubt_is_asked_for(tmp_path, text, role, number):
    with pytest.raises(SeqexpError, match=rf"Choose with dataset\.columns\.{role}={number}"):
        read(tmp_path, {"a.conll": text})
    last = read(tmp_path, {}, columns={role: number})[-1]
    assert (last.data, last.tags) == (WORDS, TAGS)


@pytest.mark.parametrize(
    ("line", "setting"),
    [("{w} T{n} _", "tag=2"), ("{w} T{n} {w}", "tag=2"), ("{t} {w}{letter}", "word=2 .*tag=1")],
    ids=["idle", "lemma", "word"],
)
def test_a_last_column_that_is_no_tag_is_not_taken_for_one(tmp_path, line, setting):
    with pytest.raises(SeqexpError, match=rf"Choose with dataset\.columns\.{setting}"):
        read(tmp_path, {"a.conll": sentences_as(line)})


def test_conll_2012_with_a_column_for_each_predicate(tmp_path):
    lines = ("d 0 {n} {w} NN * - - - - {t} -", "d 0 {n} {w} NN * - - - - {t} (V*) * (1)")
    text = "\n".join(map(sentences_as, lines))
    files = {"a.v4_gold_conll": f"#begin document (d); part 000\n{text}\n#end document\n"}
    records = read(tmp_path, files, columns={"word": "4", "tag": "11"})
    assert [(record.data, record.tags) for record in records] == [(WORDS, TAGS)] * 18


@pytest.mark.parametrize("packed", [["train"], ["test"], ["train", "test"]], ids=str)
def test_compressed_files_are_read_with_plain_ones(tmp_path, packed):
    files = {f"{split}.conll.gz": gzip.compress(COLUMNS.encode()) for split in packed}
    files |= {f"{split}.conll": COLUMNS for split in ("train", "test") if split not in packed}
    assert sorted(r.split for r in read(tmp_path, files)) == ["test", "test", "train", "train"]


def test_a_run_that_held_out_a_split_does_not_gain_a_compressed_one(tmp_path):
    read(tmp_path, {"train.conll": COLUMNS, "test.conll.gz": gzip.compress(COLUMNS.encode())})
    reader = Tagged()
    reader.run_splits = RunSplits(held_out=["valid", "test"])
    assert reader.sources(tmp_path) == [tmp_path / "train.conll"]


def test_lists_of_words_and_tags(tmp_path):
    row = {"id": "0", "tokens": WORDS, "ner_tags": TAGS}
    (record,) = read(tmp_path, {"train.jsonl": json.dumps(row)})
    assert (record.data, record.tags) == (WORDS, TAGS)
    with pytest.raises(SeqexpError, match=r"tag=ner_tags or dataset\.columns\.tag=pos"):
        read(tmp_path, {"train.jsonl": json.dumps(row | {"pos": [1, 1, 2, 1]})})
    assert read(tmp_path, {}, columns={"tag": "pos"})[0].tags == list("1121")
    with pytest.raises(SeqexpError, match="has no rows"):
        read(tmp_path, {"train.jsonl": ""})


def test_parquet_gives_the_names_of_its_tags_ids(tmp_path):
    feature = {"feature": {"names": ["O", "B-PER", "I-PER"], "_type": "ClassLabel"}}
    about = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
    table = pa.table({"tokens": [WORDS], "ner_tags": [[1, 2, 0, -1]]}, metadata=about)
    pq.write_table(table, tmp_path / "train-00000-of-00001.parquet")
    assert read(tmp_path, {})[0].tags == ["B-PER", "I-PER", "O", ""]


def test_the_runs_own_tags_tell_columns_from_sentences(tmp_path):
    (tmp_path / "all.conll").write_text("".join(f"w{n} noun\n. .\n\n" for n in range(20)))
    reader = Tagged(root=str(tmp_path))
    reader.set_target(TokenClass)
    reader.trained_codec = prepare(reader).codec
    for text, count in {"Ann noun\nBo noun\n": 1, "Ann ran .\nBo sat .\n": 2}.items():
        (tmp_path / "new.txt").write_text(text)
        assert len(list(reader.read_inputs(tmp_path / "new.txt"))) == count
