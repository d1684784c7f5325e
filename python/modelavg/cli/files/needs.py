"""What a command needs of a file, and how that finds the file's header."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from modelavg.errors import InputError

HEADER_WITHIN = 200
"""The lines in which a header is looked for."""


def clean(text: object) -> str:
    """Text without surrounding space, and with its accents in one form."""
    return unicodedata.normalize("NFC", str(text)).strip()


def _folded(name: object) -> str:
    return " ".join(clean(name).casefold().split())


@dataclass(frozen=True)
class Needs:
    """The columns that a command reads, and what is known of them beforehand."""

    columns: Collection[str]
    has_dot: bool = False
    """Whether it reads all the others too."""
    numbers: Collection[str] = ()
    """Those that are numbers even if their values have labels."""
    factors: Collection[str] = ()
    """Those under C(), whose different spellings must not become one number."""
    text: Collection[str] = ()
    """Those that are labels even if they look like numbers."""
    spelled: Collection[str] = ()
    """Those in which even NA is a label."""
    copied: Collection[str] = ()
    dates: dict[str, str] = field(default_factory=dict)
    """Those that are dates, with the format of any that are written as text."""

    def reads(self, name: str) -> bool:
        """Whether the command reads this column."""
        return self.has_dot or name in self.columns

    def held_by(self, cells: Sequence[object]) -> int:
        """How many of the columns a line would provide as the header."""
        names = {_folded(cell) for cell in cells} - {""}
        if self.has_dot and len(names) < 2:
            # A title that is just the response's name leaves nothing for the dot.
            return 0
        return sum(_folded(name) in names for name in self.columns)

    def header(self, lines: Sequence[Sequence[object]]) -> int:
        """The first line that holds the most of the columns, or else the first with any text."""
        merits = [(self.held_by(cells), any(map(clean, cells))) for cells in lines]
        return merits.index(max(merits))

    def names(self, cells: Sequence[object]) -> list[str]:
        """A header's names, spelled as the command does wherever only case or spacing differs."""
        names = [clean(cell) for cell in cells]
        respelled = {_folded(name): name for name in self.columns if name not in names}
        names = [x if x in self.columns else respelled.get(_folded(x), x) for x in names]
        for name, count in Counter(names).items():
            if name and count > 1 and self.reads(name):
                raise InputError(f"The header has {name!r} twice. Rename one.")
        # The other repeats are not read, and count as columns without a name.
        first = {name: k for k, name in reversed(list(enumerate(names)))}
        return [x if x and first[x] == k else f"Unnamed: {k}" for k, x in enumerate(names)]
