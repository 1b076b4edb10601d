"""Panels: their inputs, centers, scales and fitted constants."""
