"""Held-out and online quantile correction."""
