"""What the C library's calls return: each code's name in the header, and its text."""

from tickcast.features import rows

# Beside the statuses of a row. They leave room for more of those.
NULL_POINTER, WRONG_KIND, OVERFLOW, SHORT_BUFFER, DAMAGED_STATE, FOREIGN_STATE = range(-101, -107, -1)
UNSUPPORTED_CPU, UNREADABLE, DAMAGED, MISMATCHED, UNKNOWN_SERIES, NO_MEMORY = range(-107, -113, -1)

DATA_FILE = "tickcast.dat"

CODES = {
    "OK": (rows.OK, "ok"),
    "NOT_READY": (rows.NOT_READY, "no forecast: the stream is warming up, or the book has no mid price"),
    "SUSPECT": (rows.SUSPECT, "the row lies far from what the series has shown, so its forecast is in doubt"),
    "NOT_FINITE": (rows.NOT_FINITE, "a price is not finite"),
    "NOT_POSITIVE": (rows.NOT_POSITIVE, "a price is zero or less"),
    "INVERTED": (rows.INVERTED, "the high is below the low"),
    "BAD_SIZE": (rows.BAD_SIZE, "a size is negative or not finite"),
    "BAD_TIME": (rows.BAD_TIME, "the time is outside the years 1710 to 2199"),
    "DUPLICATE": (rows.DUPLICATE, "the bar has the same time as the last one"),
    "LATE": (rows.LATE, "the row is earlier than the last one"),
    "OFF_GRID": (rows.OFF_GRID, "the bar is off the grid of the bars before it"),
    "FINER": (rows.FINER, "the bar comes too soon for the size that the model was fitted on"),
    "COARSER": (rows.COARSER, "the bars are further apart than those that the model was fitted on"),
    "NULL_POINTER": (NULL_POINTER, "a pointer is null"),
    "WRONG_KIND": (WRONG_KIND, "this call is for the other kind of model: bars or ticks"),
    "OVERFLOW": (OVERFLOW, "the network's numbers overflowed: close the stream, or load a saved state"),
    "SHORT_BUFFER": (SHORT_BUFFER, "the buffer is smaller than tickcast_state_size"),
    "DAMAGED_STATE": (DAMAGED_STATE, "the saved state is truncated or damaged"),
    "FOREIGN_STATE": (FOREIGN_STATE, "the saved state is of another model or series"),
    "UNSUPPORTED_CPU": (
        UNSUPPORTED_CPU,
        "this CPU lacks the library's instructions: export with another --cpu",
    ),
    "UNREADABLE": (UNREADABLE, f"the folder has no readable {DATA_FILE}"),
    "DAMAGED": (DAMAGED, f"{DATA_FILE} is truncated or damaged"),
    "MISMATCHED": (MISMATCHED, f"{DATA_FILE} is from another tickcast version or --cpu than this library"),
    "UNKNOWN_SERIES": (UNKNOWN_SERIES, "the model was not fitted on this series: export with --any-series"),
    "NO_MEMORY": (NO_MEMORY, "out of memory"),
}
UNKNOWN_CODE = "not a status of this library"
