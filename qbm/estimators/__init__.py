"""The scikit-learn estimators that users hold, and their baselines."""
