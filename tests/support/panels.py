"""Generated panels."""

import numpy as np
import polars as pl


def panel(values, start="2024-01-01", every="1d", **columns):
    """A table of `series, time, y` from {series: values}. `columns` are {series: values} too."""
    frames = []
    for name, series in values.items():
        steps = pl.format(
            "{}" + every.lstrip("0123456789"), pl.int_range(len(series)) * int(every.rstrip("smhdwo"))
        )
        time = pl.select(pl.lit(start).str.to_datetime(time_unit="ns", time_zone="UTC").dt.offset_by(steps))
        own = {column: cells[name] for column, cells in columns.items()}
        frames.append(
            pl.DataFrame({"series": name, "time": time.to_series(), "y": np.array(series, float), **own})
        )
    return pl.concat(frames)


def seasonal(count, period, seed=0, noise=0.1):
    """A level of 10, a fixed pattern of about 1 that repeats every `period` rows, and noise."""
    rng = np.random.default_rng(seed)
    return 10 + np.resize(rng.normal(size=period), count) + rng.normal(0, noise, count)
