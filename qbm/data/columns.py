"""How one column of a table becomes units, and how units become its values again.

A unit's value is 0 or 1, or a probability. A Gaussian unit has the mean and spread of a fair bit.
"""

import warnings
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qbm.data.levels import Levels
from qbm.data.tails import Warp
from qbm.ising import Array, kinds
from qbm.ising.kinds import BINARY, GAUSSIAN, Kind
from qbm.support.errors import InputError

_MOST_NEW_LEVELS = 0.5  # as a share of the rows
_FAR = 2.5  # widths of a fence, past it


def _is_letter(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and not value.isdigit()


class Encoded(NamedTuple):
    """`units` (rows, width), NaN where missing; ln P(cell) is ln P(units) plus `log_terms`."""

    units: Array
    log_terms: Array | float = 0.0


@dataclass(frozen=True)
class Column:
    """A column of binary units.

    kind         units                                    `values`
    binary       one                                      those of 0 and of 1
    probability  one, equal to the value                  none
    number       one, which a classifier scales to [0, 1] none
    category     one per level; none on for a new level   the levels
    ordered      unit k is on above `cuts[k]`             each bin's median
    identifier   none                                     none
    """

    name: str
    kind: str
    values: list[Any]
    cuts: list[float]
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def units(self) -> list[Kind]:
        """Its units, as columns of `Kinds`."""
        return [BINARY] * self.width

    @property
    def width(self) -> int:
        widths = {"category": len(self.values), "ordered": len(self.cuts), "identifier": 0}
        return widths.get(self.kind, 1)

    @property
    def is_text(self) -> bool:
        return any(isinstance(value, str) for value in self.values)

    @property
    def unit_names(self) -> list[str]:
        if self.kind in ("category", "levels"):
            return [f"{self.name}={level}" for level in self.values]
        return [f"{self.name}>{cut}" for cut in self.cuts] or [self.name] * self.width

    def rule(self) -> str:
        shown = [f"{v:g}" if isinstance(v, float) else str(v) for v in self.values]
        if self.kind == "binary":
            return f"1 unit: {shown[0]} is 0, {shown[1]} is 1"
        if self.kind == "category":
            return f"{self.width} binary units, one each for " + ", ".join(shown)
        if self.kind == "levels":
            return "a categorical unit of " + ", ".join(shown)
        if self.kind == "ordered":
            return f"{self.width} units, on above " + ", ".join(f"{cut:.6g}" for cut in self.cuts)
        if self.kind == "number":
            return "1 unit: the number, scaled to [0, 1] by the training range"
        return "1 unit: the value is its probability" if self.width else "left out: an identifier"

    def refusal(self, cells: pd.Series, bad: Array) -> InputError:
        row = int(np.argmax(bad))
        return InputError(
            f"Row {cells.index[row]}, column {self.name!r}: cannot encode"
            f" {str(cells.iloc[row])!r}. The training rows gave the rule: {self.rule()}. Correct"
            " the value, or train on rows that include it."
        )

    def numbers(self, cells: pd.Series) -> Array:
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
        if (bad := ~np.isfinite(numbers) & cells.notna().to_numpy()).any():
            raise self.refusal(cells, bad)
        return numbers

    def places(self, cells: pd.Series) -> Array:
        """Each cell's index among `values`: -1 if it is missing, and -2 if it is none of them."""
        (codes, distinct), levels = pd.factorize(cells), Levels(self.values)
        places = np.array([*(-2 if (k := levels.index(v)) is None else k for v in distinct), -1])
        # A rare level may fall among the test rows. Many new ones mean that this is another column.
        # At a site of a sequence they do not: a file of mutants may all have the same new letter.
        new = places[codes] == -2
        is_site = cells.dtype == "category" and all(map(_is_letter, [*self.values, *distinct]))
        too_many = new.mean() > _MOST_NEW_LEVELS and not is_site
        if too_many or (self.kind == "binary" and new.any()):
            raise self.refusal(cells, new)
        return places[codes]

    def warn_of_new(self, cells: pd.Series, new: Array, effect: str) -> None:
        if new.any():
            warnings.warn(
                f"Column {self.name!r} has {new.sum():,} value(s) that no training row had, such as"
                f" {str(cells.iloc[new.argmax()])!r}. {effect}",
                stacklevel=3,
            )

    def encode(self, cells: pd.Series) -> Encoded:
        if self.kind in ("binary", "category"):
            places = self.places(cells)
            self.warn_of_new(cells, places == -2, "None of its units is on for them.")
            units = places[:, None] == (np.arange(self.width) if self.kind == "category" else 1)
            return Encoded(np.where(places[:, None] == -1, np.nan, units))
        numbers = self.numbers(cells)[:, None]
        if self.kind == "probability" and (bad := np.abs(numbers - 0.5) > 0.5).any():
            raise self.refusal(cells, bad)
        if self.kind != "ordered":
            return Encoded(numbers)
        self.warn_of_far(cells, numbers[:, 0])
        return Encoded((numbers > self.cuts) + 0 * numbers)

    def warn_of_far(self, cells: pd.Series, numbers: Array) -> None:
        low, high = self.facts.get("range", (self.values[0], self.values[-1]))
        reach = (high - low) * (1 if self.facts else 5)  # medians span far less than the data
        far = (numbers < low - reach) | (numbers > high + reach)
        self.warn_of_new(cells, far, "They lie far outside its range, but count as its end bins.")

    @property
    def is_linear(self) -> bool:
        """Whether `expected` may be given any mixture's means."""
        return True

    def expected(self, units: Array, noise: float = 0.0) -> Array:
        """What completes a cell, given independent units with these means: a number's mean.

        `noise` is the spread of a Gaussian unit.
        """
        if "means" not in self.facts:
            return self.decode(units)
        means = np.array(self.facts["means"], float)
        return means[0] + units @ np.diff(means) if self.kind == "ordered" else units @ means

    def decode(self, units: Array, rng: np.random.Generator | None = None) -> Array:
        """The likeliest or middle value, given `units` that are means; with `rng`, drawn ones."""
        if self.kind in ("probability", "number"):
            return units[:, 0]
        by_level = self.kind in ("category", "levels")
        chosen = units.argmax(axis=1) if by_level else (units > 0.5).sum(axis=1)
        return pd.Series(self.values).to_numpy()[chosen]


class Categorical(Column):
    """The kind "levels": one categorical unit, over `values`."""

    @property
    def units(self) -> list[Kind]:
        return [kinds.Categorical(self.width)]

    @property
    def width(self) -> int:
        return len(self.values)

    def one_hot(self, cells: pd.Series, places: Array, log_terms: Array | float = 0.0) -> Encoded:
        """The probability of a new value is about 1 / rows, by the rule of succession."""
        effect = "The model treats them as missing, and scores them as rarer than any that it saw."
        self.warn_of_new(cells, places == -2, effect)
        units = np.where(places[:, None] < 0, np.nan, places[:, None] == np.arange(self.width))
        return Encoded(units, log_terms - (places == -2) * np.log(self.facts["n_rows"] + 1))

    def encode(self, cells: pd.Series) -> Encoded:
        return self.one_hot(cells, self.places(cells))


class Constant(Categorical):
    """The kind "constant": text with one value, which needs no unit."""

    units, width, unit_names = [], 0, []

    def rule(self) -> str:
        return f"no unit: it is always {self.values[0]}"

    def decode(self, units: Array, rng: np.random.Generator | None = None) -> Array:
        return np.repeat(np.array(self.values, object), len(units))


class Binned(Categorical):
    """The kind "bins": a categorical unit for bins between `cuts`, with the medians `values`."""

    @property
    def unit_names(self) -> list[str]:
        return [f"{self.name}~{value:g}" for value in self.values]

    def rule(self) -> str:
        cuts = ", ".join(f"{cut:.6g}" for cut in self.cuts)
        return f"a categorical unit of {self.width} bins, cut at {cuts}"

    def encode(self, cells: pd.Series) -> Encoded:
        self.warn_of_far(cells, numbers := self.numbers(cells))
        return self.one_hot(
            cells, np.where(np.isnan(numbers), -1, np.searchsorted(self.cuts, numbers))
        )

    def middle_bin(self, units: Array) -> Array:
        return (units.cumsum(axis=1) >= 0.5).argmax(axis=1)

    def decode(self, units: Array, rng: np.random.Generator | None = None) -> Array:
        return np.array(self.values)[self.middle_bin(units)]


class Count(Binned):
    """The kind "count": whole numbers, as a categorical unit for `bins` (lows, highs).

    The numbers in a bin are equally likely. With a `tail`, the last bin has no end: its numbers
    are geometric, and pass its low by that much on average.
    """

    def rule(self) -> str:
        spans = [
            f"{a}" if a == b else f"{a} to {b}" for a, b in zip(*self.facts["bins"], strict=True)
        ]
        spans[-1] = f"{self.facts['bins'][0][-1]} and over" if self.facts["tail"] else spans[-1]
        return "a categorical unit of " + ", ".join(spans)

    def encode(self, cells: pd.Series) -> Encoded:
        numbers, (lows, highs), tail = (
            self.numbers(cells),
            np.array(self.facts["bins"]),
            self.facts["tail"],
        )
        places = (np.searchsorted(lows, numbers, side="right") - 1).clip(0)
        log_terms, gaps = (
            -np.log(highs - lows + 1.0)[places],
            np.abs(numbers - numbers.clip(lows[places], highs[places])),
        )
        if tail:
            last = numbers >= lows[-1]
            log_terms[last] = (lows[-1] - numbers[last]) * np.log1p(1 / tail) - np.log1p(tail)
            gaps[last] = 0
        new = (gaps > 0) | (numbers % 1 > 0)
        log_terms = np.where(new, -gaps / self.facts["spread"], log_terms) * ~np.isnan(numbers)
        self.warn_of_new(cells, new, "They count as a bin beside them, and are scored as rare.")
        log_terms -= new * np.log(self.facts["n_rows"] + 1)
        return self.one_hot(cells, np.where(np.isnan(numbers), -1, places), log_terms)

    def decode(self, units: Array, rng: np.random.Generator | None = None) -> Array:
        if rng is None:
            return super().decode(units)
        places, (lows, highs), tail = (
            units.argmax(axis=1),
            np.array(self.facts["bins"]),
            self.facts["tail"],
        )
        drawn = rng.integers(lows[places], highs[places], endpoint=True)
        if tail:
            last = places == self.width - 1
            drawn[last] = lows[-1] - 1 + rng.geometric(1 / (1 + tail), last.sum())
        return drawn


class Real(Column):
    """The kind "real": a Gaussian unit for the number, less its `mean` and over its `spread`.

    With a `knee`, the number is first warped. With `zeros`, a binary unit before it says that the
    number is not 0, and the Gaussian one counts as missing where it is. A `whole` number is rounded
    when drawn. Past a `fence` the unit stays there, and the density goes on as a power law.
    """

    @property
    def units(self) -> list[Kind]:
        return [BINARY] * self.facts["zeros"] + [GAUSSIAN]

    @property
    def width(self) -> int:
        return len(self.units)

    @property
    def unit_names(self) -> list[str]:
        return [f"{self.name}!=0"] * self.facts["zeros"] + [self.name]

    def rule(self) -> str:
        unit, (shift, knee) = "a Gaussian unit", self._warp
        if knee:
            is_logarithm = not shift and self.facts["mean"] > 1
            unit += (
                " for its logarithm"
                if is_logarithm
                else f" for asinh((x {-shift:+.3g}) / {knee:.3g})"
            )
        if "fence" in self.facts:
            low, high = self._numbers_at(np.array(self.facts["fence"]))
            unit += f", which stops at {low:.6g} and {high:.6g}"
        return f"a binary unit for 0, and else {unit}" if self.facts["zeros"] else unit

    @property
    def _warp(self) -> Warp:
        return Warp(self.facts.get("shift", 0.0), self.facts["knee"])

    def _numbers_at(self, z: Array, noise: float = 0.0) -> Array:
        mean, spread = self.facts["mean"], self.facts["spread"]
        return self._warp.mean_before(mean + spread * z, spread * noise)

    def encode(self, cells: pd.Series) -> Encoded:
        numbers, facts = self.numbers(cells), self.facts
        real = np.where(numbers == 0, np.nan, numbers) if facts["zeros"] else numbers
        log_terms = self._warp.log_slope(real) - np.log(facts["spread"])
        with np.errstate(over="ignore"):
            z = (self._warp(real) - facts["mean"]) / facts["spread"]
        if (absurd := np.abs(z) > (1e300 if "fence" in facts else 1e12)).any():
            raise self.refusal(cells, absurd)
        if "fence" in facts:
            self._check_far(cells, real)
            beyond, z = np.abs(z - z.clip(*facts["fence"])), z.clip(*facts["fence"])
            log_terms -= 2 * np.log1p(beyond / facts["floor"])
        units = [(numbers != 0) + 0 * numbers] * facts["zeros"] + [(1 + z) / 2]
        return Encoded(np.column_stack(units), np.nan_to_num(log_terms))

    def _check_far(self, cells: pd.Series, numbers: Array) -> None:
        low, high = self._numbers_at(np.array(self.facts["fence"]))
        far = np.abs(numbers - numbers.clip(low, high)) > _FAR * (high - low)
        if not far.any():
            return
        cause = (
            f"{far.sum():,} of {len(far):,} rows lie far outside the range of the usual training"
            f" rows, such as row {cells.index[far.argmax()]} in column {self.name!r}, which has"
            f" {numbers[far.argmax()]:g}."
        )
        if np.mean(far & (numbers != numbers.clip(*self.facts["range"]))) > 0.5:
            raise InputError(f"{cause} Give them the units and scaling that training had.")
        effect = "They count as the nearest end of that range. Write NaN for a missing value."
        warnings.warn(f"{cause} {effect}", stacklevel=4)

    @property
    def is_linear(self) -> bool:
        return not ("shift" in self.facts and (self.facts["knee"] or self.facts["zeros"]))

    def expected(self, units: Array, noise: float = 0.0) -> Array:
        if "shift" not in self.facts:  # a model stored before format 4 keeps its answers
            return self.decode(units)
        numbers = self._numbers_at(2 * units[:, -1] - 1, noise)
        return numbers * units[:, 0] if self.facts["zeros"] else numbers

    def decode(self, units: Array, rng: np.random.Generator | None = None) -> Array:
        numbers = self._numbers_at(2 * units[:, -1] - 1)
        if self.facts["zeros"]:
            numbers = np.where(units[:, 0] > 0.5, numbers, 0.0)
        return np.rint(numbers).astype(np.int64) if self.facts["whole"] else numbers


def restored_column(settings: dict[str, Any]) -> Column:
    kinds = {"levels": Categorical, "bins": Binned, "count": Count, "real": Real}
    kinds["constant"] = Constant
    return kinds.get(settings["kind"], Column)(**settings)
