"""What a fit learns of each series of bars."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tickcast.compiled.struct import F64
from tickcast.data.options import DAY, MINUTE
from tickcast.errors import ModelError
from tickcast.features.bars.state import CLOSURE_KINDS
from tickcast.files import Tensors, checked

LONGEST = 3000  # bars: the longest half-life, given data enough
SCALE_HALF_LIVES = (10, 60, 600)
FAR_HALF_LIVES = (600, 5000)
LOG_STEP = 1 / 32  # weekday corrections to the profile are stored as multiples of this


def day_slots(interval: int) -> tuple[int, int]:
    """The length of a slot of the day, and how many there are."""
    length = min(max(interval, MINUTE), DAY)
    return length, -(-DAY // length)


def rate(half_life: Any, longest: int) -> Any:
    """The weight of the newest bar in a running mean. Short data gets all half-lives shortened."""
    return 1 - 0.5 ** (1 / half_life ** (math.log(longest) / math.log(LONGEST)))


@dataclass(frozen=True, eq=False)
class Constants:
    """What was fitted of each series. Row 0 stands for unknown ones."""

    tick: F64  # [series]
    price: F64  # [series]: typical values, as the next two
    size: F64
    volume: F64
    gaps: F64  # [series, kind of closure]
    size_profile: Any  # [series, day slot], float16 logs, as the next
    volume_profile: Any
    size_weekday: Any  # [series, weekday, day slot], int8 corrections to the logs

    @classmethod
    def load(cls, tensors: Tensors, interval: int, codes: int) -> Constants:
        """From the untrusted tensors of a model file."""
        slots = day_slots(interval)[1]
        fitted = cls(
            **{
                name: checked(tensors, name, np.float64, (codes,))
                for name in ("tick", "price", "size", "volume")
            },
            **{
                n: checked(tensors, n, np.float16, (codes, slots)) for n in ("size_profile", "volume_profile")
            },
            gaps=checked(tensors, "gaps", np.float64, (codes, len(CLOSURE_KINDS) + 1)),
            size_weekday=checked(tensors, "size_weekday", np.int8, (codes, 7, slots)),
        )
        if not (
            min(fitted.tick.min(), fitted.volume.min(), fitted.gaps.min()) >= 0
            and min(fitted.price.min(), fitted.size.min()) > 1e-100
            and max(fitted.size.max(), fitted.gaps.max(), (fitted.tick / fitted.price).max()) < 1e9
            and max(np.abs(fitted.size_profile).max(), np.abs(fitted.volume_profile).max()) < 16
        ):
            raise ModelError("its market constants are out of range")
        return fitted
