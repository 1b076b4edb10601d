"""The INT8 runtime. It never imports torch."""
