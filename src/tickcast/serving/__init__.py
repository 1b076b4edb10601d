"""Bars to forecasts: the one pipeline that `predict` and streams share."""
