def write(folder):
    text = "".join(f"{('héllo wörld' * 2)[n // 11 :][: 1 + n * 7 % 11]}\n" for n in range(30))
    (folder / "notes.txt").write_text(text, encoding="utf-8")
    return [f"dataset.root={folder / 'notes.txt'}", "dataset.unit=char"]


VARIANTS = {
    "pieces": [
        "dataset.unit=byte",
        "dataset.document=file",
        "dataset.split_at=[0.6,0.8]",
        "dataset.context=7",
        "dataset.test_context=11",
    ],
    "masked": ["task=masked", "model=lstm", "task.share=0.4"],
}
