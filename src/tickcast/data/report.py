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
