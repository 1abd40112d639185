"""scikit-learn's own checks."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import qbm

QUICK = {"sampler": "sa:n_reads=32,n_sweeps=6", "n_reports": 1}


@parametrize_with_checks(
    [
        qbm.RBM(3, n_updates=3, **QUICK),
        qbm.DBM((3, 2), n_updates=3, **QUICK),
        qbm.RBMClassifier(8, n_updates=100, learning_rate=0.2, **QUICK),
        qbm.DBNClassifier((8,), 60, 0.1, n_updates=5, **QUICK),
    ],
    expected_failed_checks=lambda _: dict.fromkeys(
        [f"check_sample_weight_equivalence_on_{form}_data" for form in ("dense", "sparse")],
        "Training is random, so weights equal repeats only in distribution: see test_tables.py.",
    ),
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name", [name for name in qbm.__all__ if hasattr(getattr(qbm, name), "fit")]
)
def test_estimators_are_shallow(name):
    assert sum(kind.__module__.startswith("qbm.") for kind in getattr(qbm, name).__mro__) <= 5
