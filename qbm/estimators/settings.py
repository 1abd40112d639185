"""The settings that every model takes."""

from dataclasses import dataclass

from qbm.data.encoding import NUMBERS
from qbm.data.learning_columns import N_BINS
from qbm.estimators.recipes import RECIPES
from qbm.estimators.reports import Reports
from qbm.samplers import SamplerLike
from qbm.samplers.parameters import HoldsSampler
from qbm.support.errors import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    check_positive,
)
from qbm.support.randomness import RandomState


@dataclass(eq=False, repr=False, kw_only=True)
class Settings(HoldsSampler, Reports):
    """The settings of training, which every model takes.

    Parameters
    ----------
    sampler
        A name with optional settings (`"sa:n_reads=200"`), one of `qbm.samplers`, or any dimod
        sampler.
    n_updates
        Gradient steps, whatever the number of rows. By default 2,000, and up to 14,000 while the
        fit is far from converged; on a paid sampler, as many as fit its budget.
    batch_size
        Rows in each update.
    learning_rate
        At most 1, in 0/1 units. By default 0.04, and less for models of over 1,024 weights.
    weight_decay
        An L2 penalty on 0/1 weights. A classifier, or a model with categorical or Gaussian units,
        chooses it on held-out rows. For binary units it is 2e-4, or 0.3 / rows if that is less.
    l1_penalty
        A penalty on the sum of the weights' sizes in 0/1 units, which takes weak ones to nearly
        zero.
    recipe : "whitened", "centred" or "classic"
        "centred" is Adam on the centred gradient at a rate that falls to zero. "whitened" also
        damps the data's strongest directions, which leaves hidden units for rare clusters.
        "classic" is the plain gradient with momentum, at a constant rate of 0.1 by default.
    weight_scale
        The spread of the first weights: by default 0.05, and 0.1 in the classic recipe.
    n_reports
        How often in each stage `history_` gets a row, validation runs and callbacks are called.
    patience
        Stop after this many reports without a better validation score, and keep the best model.
    numbers : "auto", "gaussian", "bins" or "codes"
        What numeric columns become: Gaussian units, or categorical ones of `n_bins` bins. "auto"
        is "gaussian", but takes an array of grey values as probabilities. "codes" makes every unit
        binary, which any model or device can take, at the price of states that stand for no row.
    n_bins
        For each numeric column, with `numbers="bins"`.
    warm_start
        Whether `fit` goes on from the present weights, if there are any.
    """

    sampler: SamplerLike = "neal"
    n_updates: int | None = None
    batch_size: int = 128
    learning_rate: float | None = None
    weight_decay: float | None = None
    l1_penalty: float = 0.0
    recipe: str = "whitened"
    weight_scale: float | None = None
    n_reports: int = 40
    patience: int | None = None
    numbers: str = "auto"
    n_bins: int = N_BINS
    warm_start: bool = False
    random_state: RandomState = None

    def _check_settings(self) -> None:
        self._given_sampler()
        check_count("batch_size", self.batch_size)
        check_count("n_reports", self.n_reports)
        check_number("l1_penalty", self.l1_penalty)
        check_flag("warm_start", self.warm_start)
        check_choice("numbers", self.numbers, NUMBERS)
        check_choice("recipe", self.recipe, RECIPES)
        if self.weight_decay is not None:
            check_number("weight_decay", self.weight_decay)
        if self.n_updates is not None:
            check_count("n_updates", self.n_updates, low=0)
        if self.learning_rate is not None:
            check_positive("learning_rate", self.learning_rate, high=1)
        if self.weight_scale is not None:
            check_positive("weight_scale", self.weight_scale, high=10)
        if self.patience is not None:
            check_count("patience", self.patience)
