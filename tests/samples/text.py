def write(folder):
    text = "".join(f"{'héllo wörld'[: 1 + number * 7 % 11]}\n" for number in range(30))
    (folder / "notes.txt").write_text(text, encoding="utf-8")
    return [f"dataset.root={folder / 'notes.txt'}", "dataset.unit=char"]
