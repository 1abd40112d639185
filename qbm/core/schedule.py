"""How the learning rate falls."""

from dataclasses import dataclass

_TAIL = 0.3


@dataclass(frozen=True)
class Schedule:
    """How the learning rate falls: in each round, in a line to zero.

    Parameters
    ----------
    length
        The updates in the first round. Each other has twice those of the one before.
    n_rounds
        The most that there may be.
    settles
        Whether a round's last 30% fall as the square, which lets the shares of the modes come to
        rest.
    ends
        If not, there are no rounds, and the rate falls as 1 / sqrt(step).
    repeats
        Whether the first round comes again and again.

    Examples
    --------
    >>> qbm.core.Schedule(100).rate(50)
    0.5
    """

    length: int
    n_rounds: int = 1
    settles: bool = False
    ends: bool = True
    repeats: bool = False

    def round_of(self, step: int) -> range:
        """The steps of the round that holds this one."""
        factor = 2 ** ((step // self.length + 1).bit_length() - 1)
        return range(self.length * (factor - 1), self.length * (2 * factor - 1))

    def rate(self, step: int) -> float:
        """As a share of the learning rate."""
        if not self.ends:
            return (1 + step / 100) ** -0.5
        steps = self.round_of(step := step % self.length if self.repeats else step)
        share = 1 - (step - steps.start) / len(steps)
        return share * min(1, share / _TAIL) if self.settles else share
