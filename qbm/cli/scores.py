"""What the commands report about a trained model."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier

from qbm.data import Dataset
from qbm.data.splitting import row_groups
from qbm.data.weights import effective_size, n_observations, split_weights
from qbm.support.errors import InputError


def score(model: Any, rows: Any, labels: Any, **method: Any) -> dict[str, Any]:
    weights = split_weights(rows, getattr(model, "feature_names_in_", ()))[1]
    size: dict[str, Any] = {"rows": len(rows)}
    if weights is not None:
        size["total_weight"] = weights.sum().item() if (weights % 1).any() else int(weights.sum())
    if hasattr(model, "log_likelihood") and not is_classifier(model):
        found = model.log_likelihood(rows, **method)
        return size | {
            "log_likelihood": found.value,
            "stderr": found.stderr,
            "method": found.method,
            "bound": found.bound,
            "converged": found.converged,
        }
    check_labelled(labels)
    n_rows = len(rows) if weights is None else n_observations(weights)
    return size | _accuracy(model.score(rows, labels), n_rows)


def score_on_test(model: Any, data: Dataset, split_distinct: bool) -> dict[str, Any]:
    found = score(model, data.test, data.test_labels)
    if data.test_in_training is None:
        return found
    if split_distinct and "accuracy" in found:
        # Equal rows were held out together, so they are one draw, however many they are.
        totals = np.bincount(row_groups(data.test), split_weights(data.test)[1])
        found |= _accuracy(found["accuracy"], effective_size(totals))
    return found | {"test_in_training": data.test_in_training}


def _accuracy(right: float, n_rows: int) -> dict[str, float]:
    return {"accuracy": float(right), "stderr": float(np.sqrt(right * (1 - right) / n_rows))}


def overlap_note(share: float) -> str:
    return (
        f"{100 * share:.3g}% of the test rows also occur in training."
        + " If they are copies, not independent draws, pass --split-distinct." * (share > 0)
    )


def check_labelled(labels: Any) -> None:
    if labels is None:
        raise InputError(
            "A classifier needs labels, and this data has none. Name their column with --label."
        )


def check_classes(labels: Any) -> None:
    """A classifier's training labels."""
    check_labelled(labels)
    values = np.asarray(labels)
    if values.dtype.kind == "f" and (real := values % 1 > 0).any():
        raise InputError(
            f"The labels are real numbers, such as {values[real][0]:g}, and a classifier needs"
            " classes. Name their column with --categorical too, or train without --label and"
            " predict it with `qbm impute`."
        )


def pictures(model: Any) -> dict[str, Any]:
    """Up to sixteen filters and samples, as units."""
    units = model.sample(16)
    found = {
        "samples": units
        if model.encoding_ is None
        else model.encoding_.encode(model._inputs.table(units))
    }
    if hasattr(model, "components_") or hasattr(model, "weights_"):
        found["filters"] = (
            model.weights_[0].T if hasattr(model, "weights_") else model.components_
        )[:16]
    return found
