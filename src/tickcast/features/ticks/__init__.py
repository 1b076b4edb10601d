"""Inputs from the top of the order book, updated once per event, for forecasts of the mid price."""
