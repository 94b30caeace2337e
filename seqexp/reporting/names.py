"""The user's own names for arms, values and headings."""

from collections.abc import Sequence

from seqexp.errors import SeqexpError, alternatives


class Names:
    """Renames text by `OLD=NEW` rules, and remembers what it met, to tell of a misspelt rule."""

    def __init__(self, rules: Sequence[str] = ()) -> None:
        self.new = {}
        for rule in rules:
            old, _, new = map(str.strip, rule.partition("="))
            if not (old and new):
                raise SeqexpError(f"--rename {rule}: give OLD=NEW, as in gru=GRU.")
            self.new[old] = new
        self._met: set[str] = set()

    def __call__(self, text: str) -> str:
        return self.find(text) or text

    def find(self, text: str) -> str | None:
        self._met.add(text)
        return self.new.get(text)

    def require_all_used(self) -> None:
        for old in self.new:
            if self._met and old not in self._met:
                raise SeqexpError(
                    f"--rename {old}: no arm, value or heading has that name. "
                    + alternatives(old, self._met)
                )
