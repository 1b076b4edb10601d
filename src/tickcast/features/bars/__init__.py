"""Market bars: their inputs, scales and fitted constants."""
