"""How a run has gone so far, and what follows for its learning rate and its end."""

import math
from dataclasses import dataclass, field
from typing import Any

from tickcast.config import FitOptions

MIN_PROGRESS = 2e-5  # relative. Small, since all there is to learn about returns is a few 1e-3
GRACE_STEPS = 40  # a network can sit at its start for this long before it finds anything
CUT_AFTER = 2  # validations without progress halve the learning rate
REFIT_SHARE = 0.25  # of a run's steps are added at its end, with the held-out span trained on too
_BRIEF_MARGIN = 0.01


def validation_interval(origins: int, per_step: int) -> int:
    """Steps between validations.

    A small set is overfitted within tens of steps, so it is validated often. A large one takes long to
    validate, so it waits for at least an eighth of an epoch.
    """
    epoch = origins / per_step
    return round(max(10, 4 * math.sqrt(epoch), epoch / 8))


@dataclass
class Record:
    """The numbers of a run that a checkpoint keeps. Losses are held-out ones unless named otherwise."""

    learning_rate: float
    step: int = 0
    train_total: float = 0.0  # summed over the steps since the last validation
    best_loss: float | None = None  # among the trained candidates
    mark: float | None = None  # the loss when progress was last made
    stale: int = 0  # validations since then
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def unvalidated(self) -> int:
        """Steps since the last validation."""
        return self.step - self.history[-1]["step"]

    def add(self, loss: float) -> bool:
        """Enter the validation at this step. Returns whether it is the best of the trained weights."""
        train_loss = self.train_total / self.unvalidated if self.step else None
        self.history.append(
            {
                "step": self.step,
                "train_loss": train_loss,
                "validation_loss": loss,
                "learning_rate": self.learning_rate,
            }
        )
        self.train_total = 0.0
        if not self.step:
            return False
        if self.mark is None or loss < self.mark * (1 - MIN_PROGRESS):
            self.mark, self.stale = loss, 0
        elif self.step > GRACE_STEPS:
            self.stale += 1
            if self.stale % CUT_AFTER == 0:
                self.learning_rate /= 2
        improved = self.best_loss is None or loss < self.best_loss
        if improved:
            self.best_loss = loss
        return improved

    def start_wins(self, options: FitOptions) -> bool:
        """Whether the weights that the run began with are the ones to keep.

        If `max_steps` was too few for early stopping they must win clearly, or those steps would not show.
        """
        start = self.history[0]["validation_loss"]
        return self.best_loss is None or start * (1 + self._margin(options)) < self.best_loss

    def kept(self, options: FitOptions) -> dict[str, Any]:
        """The history's entry for the weights to keep."""
        if self.start_wins(options):
            return self.history[0]
        return min(self.history[1:], key=lambda entry: entry["validation_loss"])

    def refit_margin(self, options: FitOptions) -> float:
        """How much worse, relatively, a refit may do on its probe: a quarter of what training gained.

        The kept weights were chosen on those very rows, so they would win a tie.
        """
        start, best = (entry["validation_loss"] for entry in (self.history[0], self.kept(options)))
        return max((start - best) / max(start, 1e-30) / 4, self._margin(options))

    def _margin(self, options: FitOptions) -> float:
        return _BRIEF_MARGIN * (self.step == options.max_steps and len(self.history) <= options.patience)
