"""Fitting, resuming, tuning and distributed runs."""
