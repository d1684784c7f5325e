"""The rows that every candidate, fold and resample shares."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modelavg import _core
from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.design.encoder import Block, Codes, as_matrix
from modelavg.design.frames import Frame, per_row
from modelavg.design.response import Response
from modelavg.design.schema import Schema
from modelavg.design.values import Labels, as_labels
from modelavg.errors import InputError
from modelavg.families import Family
from modelavg.prediction import Predictor
from modelavg.progress import monitor

# Up to this many indicator columns, vector arithmetic on them beats looking up their codes.
_EXPANDED_UP_TO = 3


@dataclass(frozen=True)
class Origin:
    """How the used rows relate to the input."""

    rows: int
    used: Ints | None
    """The positions of the used rows, unless all were."""
    dropped: dict[str, int]
    """The number of rows dropped for each reason."""
    index: Any = None
    """A pandas table's index."""
    frame: Frame | None = None
    """The table as it was, for columns that are named later."""


@dataclass(frozen=True, eq=False)
class Design:
    """A schema, with its rows in the core."""

    predictor: Predictor
    response: Response
    sample: _core.Sample
    origin: Origin

    @classmethod
    def of_blocks(
        cls, predictor: Predictor, blocks: list[Block], response: Response, origin: Origin
    ) -> "Design":
        """Copy each term's block, or one block of all terms, into the core."""
        schema, family = predictor.schema, predictor.family
        coded = np.zeros(len(schema.terms), dtype=bool)
        dense, codes = [], []
        for term, block in enumerate(blocks):
            if isinstance(block, Codes) and block.width > _EXPANDED_UP_TO:
                coded[term] = True
                codes.append(block.codes.astype(np.uint32))
            else:
                dense.append(as_matrix(block))
        optional = [response.offset, response.frequency, response.trials]
        try:
            sample = _core.Sample(
                monitor(), family.name, dense, codes, schema.widths, coded, response.y, optional
            )
        except _core.NotFinite as error:
            row, column = error.args
            name = schema.columns[schema.columns_of((~coded).nonzero()[0])[column + 1]]
            value = np.concatenate([part[row] for part in dense])[column]
            raise InputError(
                f"{name!r} is {value:g} in row {row if origin.used is None else origin.used[row]}. "
                "Values must be finite: mend or drop the row. (fit() drops rows with missing values.)"
            ) from None
        return cls(predictor, response, sample, origin)

    @property
    def schema(self) -> Schema:
        """The terms and columns."""
        return self.predictor.schema

    @property
    def family(self) -> Family:
        """The response's distribution."""
        return self.predictor.family

    @property
    def rows(self) -> int:
        """The number of rows held, whatever their frequency."""
        return len(self.response.y)

    @property
    def frequency(self) -> Floats:
        """Each row's frequency."""
        return np.ones(self.rows) if self.response.frequency is None else self.response.frequency

    @lazy
    def observations(self) -> float:
        """The sum of the frequencies."""
        frequency = self.response.frequency
        return float(self.rows if frequency is None else frequency.sum())

    def with_frequency(self, frequency: Floats) -> "Design":
        """The same rows as a fold, split or resample sees them."""
        return replace(
            self,
            response=replace(self.response, frequency=frequency),
            sample=self.sample.with_frequency(frequency),
        )

    def residuals(self, eta: Floats) -> Floats:
        """The derivative of the loss of all copies of each row, given `eta` without the offset."""
        response = self.response
        mean = self.family.mean(eta if response.offset is None else eta + response.offset)
        weight = self.frequency * (1 if response.trials is None else response.trials)
        return np.where(weight > 0, mean - response.y, 0) * weight

    def groups(self, values: Any, option: str) -> Ints:
        """A code for each used row, from a label for each row of the input."""
        if not isinstance(values, str):
            column = per_row(values, option, self.origin.rows, self.origin.index)
        elif self.origin.frame is None:
            raise InputError(f"With arrays, {option} is an array with a label for each row.")
        else:
            column = self.origin.frame[values]
        labels = as_labels(column if self.origin.used is None else column[self.origin.used])
        if (labels.codes < 0).any():
            row = self.positions(np.array([(labels.codes < 0).argmax()]))[0]
            raise InputError(f"{option} is missing in row {row}. Give every used row a label.")
        if len((labels := labels.used()).labels) < 2:
            raise InputError(f"{option} needs at least two different labels.")
        return labels.codes

    def positions(self, rows: Ints) -> Ints:
        """The positions in the input of some used rows."""
        return rows if self.origin.used is None else self.origin.used[rows]
