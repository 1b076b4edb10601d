"""Scores, tests, baselines, walk-forward backtests and the report."""
