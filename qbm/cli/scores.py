"""What the commands report about a trained model."""

from typing import Any

import numpy as np

from qbm.support.errors import InputError


def score(model: Any, rows: Any, labels: Any, **method: Any) -> dict[str, Any]:
    if hasattr(model, "log_likelihood"):
        found = model.log_likelihood(rows, **method)
        return {
            "rows": len(rows),
            "log_likelihood": found.value,
            "stderr": found.stderr,
            "method": found.method,
            "bound": found.bound,
            "converged": found.converged,
        }
    check_labelled(labels)
    right = model.score(rows, labels)
    return {
        "rows": len(rows),
        "accuracy": float(right),
        "stderr": float(np.sqrt(right * (1 - right) / len(rows))),
    }


def check_labelled(labels: Any) -> None:
    if labels is None:
        raise InputError(
            "A classifier needs labels, and this data has none. Name their column with --label."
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
