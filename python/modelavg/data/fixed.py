"""Fixed effects: factors that every candidate has, and whose levels are not reported.

To the core they are factors like any other. Here they differ in having no name for each column,
since there may be millions, and in that a combination has only the cells that occur.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from modelavg._lazy import lazy
from modelavg._types import Ints, Label
from modelavg.data.factors import Levels, check_spellings
from modelavg.data.formula import Source
from modelavg.data.syntax import quoted
from modelavg.data.values import Basis, Column, Labels, as_labels, cells_of, missing
from modelavg.errors import InputError, UnseenLevel

if TYPE_CHECKING:
    import pandas as pd


def as_factor(source: Source, value: Column | Basis) -> Labels:
    """One part of a fixed effect, whatever its type."""
    if isinstance(value, Basis) or missing(value) is not None:
        raise InputError(f"The fixed effect {source.text!r} must give each row one label.")
    return value if isinstance(value, Labels) else as_labels(value)


@dataclass(frozen=True, eq=False)
class FixedEffect:
    """One factor, or a combination of several."""

    sources: tuple[Source, ...]
    labels: list[list[Label]]
    """Those of each source."""
    cells: Ints | None
    """For a combination, a row for each of its levels, with the positions of its labels."""

    @classmethod
    def learn(cls, sources: tuple[Source, ...], parts: list[Labels]) -> tuple["FixedEffect", Ints]:
        """That of the training rows, with each row's level."""
        parts = [part.used() for part in parts]
        for source, part in zip(sources, parts, strict=True):
            if not part.declared:
                remedy = f", or write C({quoted(source.text)}) if they are two levels"
                check_spellings(source.text, part.labels, remedy)
        labels = [part.labels for part in parts]
        if len(parts) == 1:
            return cls(sources, labels, None), parts[0].codes
        codes, cells = cells_of([part.codes for part in parts])
        return cls(sources, labels, cells), codes

    @property
    def name(self) -> str:
        """As the formula has it."""
        return ":".join(source.text for source in self.sources)

    @property
    def levels(self) -> int:
        """Their number. The first is the baseline, and has no column."""
        return len(self.labels[0] if self.cells is None else self.cells)

    def index(self) -> "pd.Index":
        """The levels' labels."""
        import pandas as pd

        if self.cells is None:
            return pd.Index(self.labels[0], name=self.name)
        names = [source.text for source in self.sources]
        return pd.MultiIndex(self.labels, self.cells.T, names=names)

    @lazy
    def _seen(self) -> list[Levels]:
        return [Levels(labels) for labels in self.labels]

    @lazy
    def _seen_cells(self) -> "pd.Index":
        return self.index()

    def find(self, parts: list[Labels], positions: Ints | None) -> Ints:
        """The level of each new row. `positions` are those of the rows in the input."""
        import pandas as pd

        codes = [
            seen.find(source.text, part, positions)
            for seen, source, part in zip(self._seen, self.sources, parts, strict=True)
        ]
        if self.cells is None:
            return codes[0]
        wanted = pd.MultiIndex(self._seen_cells.levels, codes, verify_integrity=False)
        found = self._seen_cells.get_indexer(wanted)
        if (found < 0).any():
            first = int(found.argmin())
            labels = tuple(part.labels[part.codes[first]] for part in parts)
            raise UnseenLevel(
                f"{self.name!r} has the level {labels!r}",
                first if positions is None else positions[first],
                ", a combination which the fit has not seen. Leave that row out.",
            )
        return found
