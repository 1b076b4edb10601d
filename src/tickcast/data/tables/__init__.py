"""Tables as people save them: text files, Parquet and frames, as bars, ticks or panels."""
