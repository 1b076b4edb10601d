"""Data that is ready to be trained on, whatever its kind."""

from dataclasses import dataclass

from tickcast.config import FitOptions
from tickcast.data.options import ReadOptions
from tickcast.features.featurizer import Featurizer
from tickcast.training.examples import Split


@dataclass(frozen=True)
class Prepared:
    """Times are nanoseconds, or a panel's step numbers."""

    featurizer: Featurizer
    examples: Split
    fitting: FitOptions  # with the defaults that the data decides, as the next
    read: ReadOptions
    until: int | None
    first: int
    split: int
    last: int
    rows: int
    pace: int  # of online calibration
