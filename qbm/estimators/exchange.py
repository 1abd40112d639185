"""Between a machine and the dimod model that users see, with its labels."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import dimod
import numpy as np

from qbm.ising.bqm import to_bqm, variables
from qbm.ising.networks import in_unit_order
from qbm.models.conditioning import ising_form
from qbm.models.machine import Machine
from qbm.support.errors import InputError, check_count, check_positive


def labelled_bqm(
    machine: Machine, labels: list[Hashable] | None, offset: float, vartype: Any,
    penalty: float | None,
) -> dimod.BQM:  # fmt: skip
    """`offset` is the energy of the state with all units off."""
    try:
        vartype = dimod.as_vartype(vartype)
    except TypeError as error:
        raise InputError(f"vartype must be 'BINARY' or 'SPIN', not {vartype!r}.") from error
    if penalty is not None:
        check_positive("penalty", penalty)
    problem, order = ising_form(machine, penalty)
    all_off = problem.couplings.sum() - problem.fields.sum()
    problem = replace(problem, offset=np.array([offset - all_off]))
    if order is None:
        bqm = to_bqm(problem, labels)
    else:
        names = labels or list(range(machine.graph.n_spins))
        bqm = dimod.BQM(dict.fromkeys([names[k] for k in np.sort(order)], 0), {}, 0, "SPIN")
        bqm.update(to_bqm(problem, [names[k] for k in order]))
    return bqm.change_vartype(vartype, inplace=True)


def visible_first(bqm: dimod.BQM, visible: int | Sequence[Hashable]) -> tuple[list[Hashable], int]:
    """The variables with the visible ones first, and their number. A count takes the first ones."""
    labels = in_unit_order(variables(bqm))
    if isinstance(visible, int | np.integer):
        check_count("visible", visible, high=len(labels))
        return labels, int(visible)
    return ordered(labels, visible), len(visible)


def ordered(units: list[Hashable], visible: Sequence[Hashable]) -> list[Hashable]:
    known, seen = set(units), set(visible)
    if stranger := [label for label in visible if label not in known]:
        raise InputError(f"The visible unit {stranger[0]!r} is not in the graph.")
    if len(seen) < len(visible) or not seen:
        raise InputError("visible must list at least one unit, and none twice.")
    return [*visible, *(label for label in units if label not in seen)]
