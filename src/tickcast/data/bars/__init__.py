"""Ticks and bars of many contracts to front-month bars of one size, for files and live feeds alike."""
