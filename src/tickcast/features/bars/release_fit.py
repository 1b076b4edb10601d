"""What each kind of release adds to a series' bars: the prior, moved as far as its own releases show."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from tickcast.compiled.struct import F64, I64
from tickcast.features.releases import DECAY, EDGES, JUMP_PHASES, PHASES

_PRECISION = 2.5  # of one bar: its squared mean over its variance
_MOST_BARS = 2  # bars of one phase rise and fall together, so they count as at most this many
# Prior standard deviations of log effects. Each holds once for a whole release, and once more for its jump
# and for its decay apart.
_OF_SERIES, _OF_KNOWN_KIND, _OF_OTHER_KIND = 0.6, 0.7, 1.5
_OF_PHASE = 0.5


def exposure(time: I64, kind: I64, kinds: int, start: I64, end: I64) -> sparse.csr_array:
    """[span, kind * phase]: the share of each phase of the events that lies in each of these rising spans."""
    first, stop = np.searchsorted(end, time, "right"), np.searchsorted(start, time + DECAY)
    counts = (stop - first).clip(0)
    event = np.repeat(np.arange(len(time)), counts)
    span = np.arange(counts.sum()) + (first + counts - counts.cumsum())[event]
    since, until = ((edge[span] - time[event])[:, None] for edge in (start, end))
    share = (np.minimum(until, EDGES[1:]) - np.maximum(since, EDGES[:-1])) / np.diff(EDGES)
    pair, phase = np.nonzero(share > 0)
    places = span[pair], kind[event[pair]] * PHASES + phase
    return sparse.csr_array((share[pair, phase], places), shape=(len(start), kinds * PHASES))


def fit_effects(
    shares: sparse.csr_array, seen: F64, usual: F64, prior: F64, known: NDArray[np.bool_], power: int
) -> F64:
    """The posterior mode of `effects[kind, phase]`.

    What is `seen` is gamma, with a mean whose `power` is `usual + shares @ effects`. Log effects are normal
    around the `prior`, and less sure for kinds that are not `known`.
    """
    near = np.flatnonzero(shares.sum(1))
    shares, seen, usual = shares[near], seen[near], usual[near]
    weight = _PRECISION * np.minimum(_MOST_BARS * shares.sum(1), 1)
    kinds = _OF_SERIES**2 + np.diag(np.where(known, _OF_KNOWN_KIND, _OF_OTHER_KIND) ** 2)
    is_jump = np.arange(PHASES) < JUMP_PHASES
    covariance = np.kron(kinds, 1 + np.equal.outer(is_jump, is_jump)) + _OF_PHASE**2 * np.eye(prior.size)
    precision, logs = np.linalg.inv(covariance), np.zeros(prior.size)
    for _ in range(30):  # Fisher scoring
        effects = prior.ravel() * np.exp(logs)
        total = usual + shares @ effects
        slopes = (shares * effects / (power * total[:, None])).tocsr()
        surprise = np.minimum(seen / total ** (1 / power), 8) - 1  # one wild release must not set them all
        information = (slopes.T @ (slopes * weight[:, None])).toarray() + precision
        step = np.linalg.solve(information, slopes.T @ (weight * surprise) - precision @ logs)
        logs += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 0.01:
            break
    return prior * np.exp(logs).reshape(prior.shape)
