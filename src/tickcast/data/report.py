"""What a read understood, and all that it dropped."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Report:
    """Filled in by each stage of a read. Repeats add up, so many files give a short report."""

    notes: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)
    # Series whose name came from a file's name or the default: it says little about the instrument.
    unnamed: set[str] = field(default_factory=set)
    # Series that `only` left out before their rows were read.
    left_out: set[str] = field(default_factory=set)
    # The zones that the stamps name, and some of their instants with the offset from UTC, in nanoseconds.
    zones: set[str] = field(default_factory=set)
    offsets: set[tuple[int, int]] = field(default_factory=set)
    # The zone in force, given or carried, and the one at whose midnight the days end.
    zone: str | None = None
    day_zone: str | None = None

    def add(self, other: Report) -> None:
        """Take in the report of a part of the read."""
        for text in other.notes:
            self.note(text)
        self.dropped += other.dropped
        self.kept += other.kept
        self.unnamed |= other.unnamed
        self.left_out |= other.left_out
        self.zones |= other.zones
        self.offsets |= other.offsets

    def note(self, text: str) -> None:
        """Record something that was understood, such as a column's role or a roll."""
        if text not in self.notes:
            self.notes.append(text)

    def drop(self, what: str, count: int) -> None:
        """Record rows that were left out. `what` is a plural, such as "spread bars"."""
        if count:
            self.dropped[what] += int(count)

    def keep(self, what: str, count: int) -> None:
        """Record rows that look odd and were kept, such as "bars with no volume"."""
        if count:
            self.kept[what] += int(count)

    def lines(self) -> list[str]:
        """The report as plain text."""
        return [
            *self.notes,
            *(f"kept {count:,} {what}" for what, count in self.kept.items()),
            *(f"dropped {count:,} {what}" for what, count in self.dropped.items()),
        ]
