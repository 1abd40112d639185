"""Which of a column's known levels a value is, however a second file spells it."""

from collections.abc import Sequence
from typing import Any, Literal

# Words for 0 and for 1. Only those of one family are alike: N and F may well be near and far.
_FAMILIES = [({"no", "n"}, {"yes", "y"}), ({"false", "f"}, {"true", "t"}), ({"off"}, {"on"})]
_TRUTH = {word: k for family in _FAMILIES for k in (0, 1) for word in family[k]}
MISSING = {"", "na", "n/a", "nan", "null", "#n/a", "<na>", "?"}
MISSING_NUMBER = {"-", ".", "none", "\N{EN DASH}", "\N{EM DASH}"}  # among words, these are levels

# How a column is read: as numbers if it can be; as text, in which NA and the like are missing; as
# names, among which NA may be one; or not at all.
Reading = Literal["auto", "text", "names", "verbatim"]


def is_missing(cell: Any) -> bool:
    return isinstance(cell, str) and ((key := cell.casefold()) in MISSING or key in MISSING_NUMBER)


def as_number(value: Any, otherwise: Any) -> Any:
    try:
        return float(value)
    except (TypeError, ValueError):
        return otherwise


def truth(value: Any) -> int | None:
    """1 or 0 for a boolean, for 1 or 0, and for words like yes or no in any letter case."""
    number = as_number(value, None)
    return int(number) if number in (0, 1) else _TRUTH.get(str(value).strip().casefold())


def says_yes_or_no(levels: Sequence[Any]) -> bool:
    """Whether all levels are 0 or 1, or all are words of one family. A lone letter is no proof."""
    if all(as_number(level, None) in (0, 1) for level in levels):
        return True
    words = {str(level).casefold() for level in levels}
    proved = len(set(map(truth, words))) == 2 or max(map(len, words)) > 1
    return proved and any(words <= no | yes for no, yes in _FAMILIES)


def spelling(text: str) -> str:
    """Equal for two spellings of one level: yes and no have no letter case."""
    return text.casefold() if len(text) > 1 and text.casefold() in _TRUTH else text


class Levels:
    """Looks a value up as it is, as a number or date, in any letter case, and as yes or no."""

    def __init__(self, levels: Sequence[Any]) -> None:
        self._keys: list[Any] = [str, _plain, lambda value: str(value).strip().casefold()]
        self._keys += [truth] if len(levels) == 2 and says_yes_or_no(levels) else []
        self._known = [[key(level) for level in levels] for key in self._keys]

    def index(self, value: Any) -> int | None:
        for key, known in zip(self._keys, self._known, strict=True):
            if known.count(found := key(value)) == 1:
                return known.index(found)
        return None


def _plain(value: Any) -> Any:
    return as_number(value, str(value).removesuffix(" 00:00:00"))
