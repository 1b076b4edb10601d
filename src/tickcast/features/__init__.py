"""Causal inputs, target scales and outcomes, each written once as an incremental update."""
