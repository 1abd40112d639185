"""Run a grid of trials, keep each result, and draw the figures."""

from qbm.study.results import Results, load
from qbm.study.runner import Study
from qbm.study.summary import difference, interval, summarise
from qbm.study.trials import Output, Trial

__all__ = ["Output", "Results", "Study", "Trial", "difference", "interval", "load", "summarise"]
