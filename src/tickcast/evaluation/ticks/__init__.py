"""Backtests of tick models. They work on a sample of the origins, so memory does not grow with the data."""
