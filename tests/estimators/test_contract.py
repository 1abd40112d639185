"""scikit-learn's own checks."""

import numpy as np
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import qbm
from qbm.estimators.generative import GenerativeEstimator


class Squashing(GenerativeEstimator):
    """The checks pass any real numbers, where a generative model takes only [0, 1]."""

    def _matrix(self, X, reset, allow_missing=False):
        matrix = super()._matrix(X, reset, allow_missing)
        dense = matrix.toarray() if sparse.issparse(matrix) else matrix
        dense = dense if dense.dtype == np.float32 else dense.astype(float)
        return np.where(np.isfinite(dense), (1 + np.tanh(dense)) / 2, dense)


class RBM(Squashing, qbm.RBM):
    __init__ = qbm.RBM.__init__


class DBM(Squashing, qbm.DBM):
    __init__ = qbm.DBM.__init__


QUICK = {"sampler": "sa:n_reads=32,n_sweeps=6", "n_reports": 1}


@parametrize_with_checks(
    [
        RBM(3, n_updates=3, **QUICK),
        DBM((3, 2), n_updates=3, **QUICK),
        qbm.RBMClassifier(8, n_updates=100, learning_rate=0.2, **QUICK),
        qbm.DBNClassifier((8,), 60, 0.1, n_updates=5, **QUICK),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)
