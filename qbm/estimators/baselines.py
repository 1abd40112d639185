"""Baselines from scikit-learn. Each tunes itself by cross-validation on its training rows."""

from typing import Any

from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

__all__ = ["BASELINES", "linear_svm", "rbf_svm", "sigmoid_network"]


def _tuned(model: Any, grid: dict[str, Any], random_state: int, cv: Any) -> GridSearchCV:
    folds = cv or StratifiedKFold(3, shuffle=True, random_state=random_state)
    pipeline = Pipeline([("scale", MinMaxScaler((-1, 1))), ("model", model)])
    return GridSearchCV(
        pipeline, {f"model__{key}": values for key, values in grid.items()}, cv=folds
    )


def linear_svm(random_state: int = 0, cv: Any = None) -> GridSearchCV:
    """A soft-margin SVM with the hinge loss, one class against another.

    Parameters
    ----------
    random_state
        A whole number, for the folds and the model.
    cv
        The folds, as in scikit-learn: by default three, stratified.

    Examples
    --------
    >>> iris, baseline = qbm.data.load("iris"), qbm.baselines.linear_svm()
    >>> baseline.fit(iris.train, iris.train_labels).score(iris.test, iris.test_labels) > 0.9
    True
    """
    return _tuned(SVC(kernel="linear"), {"C": [0.003, 0.03, 0.3, 3, 30]}, random_state, cv)


def rbf_svm(random_state: int = 0, cv: Any = None) -> GridSearchCV:
    """An SVM with a Gaussian kernel.

    Parameters
    ----------
    random_state
        A whole number, for the folds and the model.
    cv
        The folds, as in scikit-learn: by default three, stratified.

    Examples
    --------
    >>> sorted(qbm.baselines.rbf_svm().param_grid)
    ['model__C', 'model__gamma']
    """
    grid = {"C": [1, 10, 100], "gamma": ["scale", 0.003, 0.03, 0.3]}
    return _tuned(SVC(kernel="rbf"), grid, random_state, cv)


def sigmoid_network(
    random_state: int = 0, cv: Any = None, hidden: tuple[tuple[int, ...], ...] = ((64,), (32, 32))
) -> GridSearchCV:
    """A multilayer network of sigmoid units.

    Parameters
    ----------
    random_state
        A whole number, for the folds and the model.
    cv
        The folds, as in scikit-learn: by default three, stratified.
    hidden
        The shapes among which it chooses.

    Examples
    --------
    >>> network = qbm.baselines.sigmoid_network(hidden=((16,), (16, 16)))
    """
    # Sigmoid networks begin on a plateau, where the usual patience of 10 epochs gives up.
    network = MLPClassifier(
        activation="logistic",
        learning_rate_init=0.01,
        max_iter=2000,
        n_iter_no_change=60,
        random_state=random_state,
    )
    grid = {"hidden_layer_sizes": list(hidden), "alpha": [1e-4, 1e-2, 1e-1]}
    return _tuned(network, grid, random_state, cv)


BASELINES = {"linear SVM": linear_svm, "RBF SVM": rbf_svm, "sigmoid network": sigmoid_network}
