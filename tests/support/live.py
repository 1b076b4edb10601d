"""Forecasts from `predict`, from updates and from JSON lines, in one form that can be compared exactly."""

import io
from threading import Event

import numpy as np
import orjson
import polars as pl

from tickcast.data.frames import STAMP
from tickcast.data.options import parse_time
from tickcast.live.loop import run_stream
from tickcast.live.stream import Stream


def from_predict(model, data, since="2000-01-01"):
    table = model.predict(data, since=since).sort("series", "origin", "step")
    table = table.with_columns(pl.col("origin", "known_at", "time").dt.epoch("ns"))
    quantiles = table.select(r"^q0\.\d+$").to_numpy().reshape(-1, model.horizon, len(model.levels))
    times = table["time"].to_numpy().reshape(-1, model.horizon)
    labels = table.select("series", "origin", "contract", "known_at").gather_every(model.horizon).rows()
    return {
        label[:2]: (*label[2:], steps.tobytes(), values.tobytes())
        for label, steps, values in zip(labels, times, quantiles, strict=True)
    }


def from_updates(updates):
    return {
        (u.series, u.origin): (u.contract, u.known_at, u.times.tobytes(), u.quantiles.tobytes())
        for u in updates
        if u.quantiles is not None
    }


def from_lines(lines):
    return {
        (line["series"], parse_time(line["origin"])): (
            line["contract"],
            parse_time(line["known_at"]),
            np.array([parse_time(time) for time in line["times"]]).tobytes(),
            np.array(line["quantiles"]).tobytes(),
        )
        for line in lines
        if line["quantiles"] is not None
    }


def parsed(output):
    return [orjson.loads(line) for line in output.splitlines()]


def pumped(stream, *pieces, state=None, watcher=None):
    """The lines that the command's loop writes for `pieces` of input."""
    out = io.BytesIO()
    run_stream(stream, lambda send: [send(piece) for piece in pieces], out, state, Event(), watcher)
    return parsed(out.getvalue())


def stream_of(model, history=None, state=None, **options):
    return Stream(model.pipeline, [model.checksum], model.read_options, history, state, **options)


def pushes(frame):
    """The arguments of `push` for each bar, in order of time."""
    return frame.sort("time", "series").with_columns(STAMP).rows()


def json_lines(frame):
    return frame.sort("time").write_ndjson().encode().splitlines(keepends=True)
