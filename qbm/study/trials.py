"""One call of a function, keyed by everything that decides its result."""

import json
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from qbm.study.fingerprints import fingerprint
from qbm.support.errors import InputError
from qbm.support.files import to_json


class Output(NamedTuple):
    """What a trial returns if it has arrays to keep as well as rows.

    Attributes
    ----------
    rows
        A DataFrame, a dictionary or a list of dictionaries.
    arrays
        By name.

    Examples
    --------
    >>> output = qbm.study.Output({"score": -3.4}, {"weights": np.zeros((4, 3))})
    """

    rows: Any
    arrays: dict[str, Any]


class Trial:
    """`function(**settings)`, which returns rows (a DataFrame, a dict or dicts) or an `Output`.

    Parameters
    ----------
    cost
        A rough figure in CPU seconds, for `--dry-run` and to start long trials first.
    n_fits
        How many models it trains with the setting `sampler`, each of which may spend a QPU budget.
    settings
        Numbers, text and lists. They include the seed.
    function
        The work, which is called with the settings.

    Examples
    --------
    >>> print(qbm.study.Trial(dict, cost=5, size=8, seed=0))
    dict(size=8, seed=0)
    """

    def __init__(
        self, function: Callable[..., Any], /, cost: float = 1.0, n_fits: int = 1, **settings: Any
    ) -> None:
        self.function, self.name = function, function.__name__
        self.cost, self.n_fits, self.settings = cost, n_fits, settings

    @cached_property
    def code(self) -> tuple[str, set[str]]:
        """The function's fingerprint, and the files that it names."""
        return fingerprint(self.function, files := set[str]()), files

    @property
    def files(self) -> set[str]:
        fingerprint(self.settings, files := set(self.code[1]))
        return files

    @cached_property
    def key(self) -> str:
        """Includes the function's code, so that an edited trial is never answered from disk."""
        try:
            settings = json.loads(to_json(sorted(self.settings.items())))
        except TypeError as error:
            raise InputError(f"A trial's settings must be plain values, but {error}.") from error
        return f"{self.name}-{fingerprint([settings, self.code[0]])[:16]}"

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{k}={v!r}' for k, v in self.settings.items())})"


def distinct(trials: Iterable[Trial]) -> list[Trial]:
    """Each function is read once, however many trials call it."""
    found, first = {}, dict[Any, Trial]()
    for trial in trials:
        trial.code = first.setdefault(trial.function, trial).code
        found[trial.key] = trial
    return list(found.values())
