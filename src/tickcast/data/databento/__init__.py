"""Databento's DBN streams, files and tables."""
