"""An exported library through ctypes, with the signatures that its own header declares."""

import ctypes
import re

import numpy as np
import polars as pl

DECLARATION = re.compile(r"^(\w[\w ]*?[ *])(tickcast_\w+)\(([^)]*)\);", re.MULTILINE)
TYPES = {"int": ctypes.c_int, "int64_t": ctypes.c_int64, "size_t": ctypes.c_size_t, "double": ctypes.c_double}


def _ctype(text):
    if "*" in text:
        return ctypes.c_char_p if "char" in text else ctypes.c_void_p
    return TYPES.get(text.split()[0])


class Library:
    """Has each function and each status under its name in the header, less the prefix."""

    def __init__(self, folder):
        self.folder, library = folder, ctypes.CDLL(folder / "libtickcast.so")
        header = (folder / "tickcast.h").read_text()
        self.functions = {}
        for result, name, arguments in DECLARATION.findall(header):
            function = self.functions[name] = library[name]
            function.restype = _ctype(result)
            function.argtypes = [_ctype(text) for text in arguments.split(",") if text != "void"]
            setattr(self, name.removeprefix("tickcast_"), function)
        vars(self).update({name: int(code) for name, code in re.findall(r"TICKCAST_(\w+) = (-?\d+)", header)})

    def stream(self, series="ES", folder=None):
        stream = self.open(bytes(folder or self.folder), series.encode())
        assert stream, self.status_text(self.open_status())
        return stream

    def run(self, stream, rows, push=None):
        """The status of each push, and its quantiles, which are NaN where it gave none."""
        out = np.full((len(rows), self.out_size(stream)), np.nan)
        push = push or self.push
        return np.array(
            [push(stream, *row, own.ctypes.data) for row, own in zip(rows, out, strict=True)]
        ), out

    def saved(self, stream):
        buffer = ctypes.create_string_buffer(self.state_size(stream))
        assert self.save(stream, buffer, len(buffer)) == self.OK
        return buffer.raw


def bar_table(bars):
    """The arguments of `tickcast_push`, for one series."""
    rolled = pl.col("contract").ne_missing(pl.col("contract").shift()) & (pl.int_range(pl.len()) > 0)
    return bars.select(
        pl.col("time").cast(pl.Int64), "open", "high", "low", "close", "volume", rolled.cast(int)
    )
