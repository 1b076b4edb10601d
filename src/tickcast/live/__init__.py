"""Streams fed by real feeds: records in, snapshots out."""
