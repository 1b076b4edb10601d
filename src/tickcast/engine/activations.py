"""Activation functions on vectors, each within about 1e-5 of the true value."""

from tickcast.compiled.jit import inline
from tickcast.engine.vector import Vector, absolute, as_exponent, fma, maximum, minimum

# Adding this rounds a small float to a whole number, and leaves that number in the lowest bits.
ROUNDER = 1.5 * 2.0**23

# tanh(x) is about x * P(x²) / Q(x²): a minimax fit to 6e-7 up to the limit, where it is 1 - 4e-6.
# So a forget gate never reaches 1, and no cell state can grow without bound.
_LIMIT = 6.5
_P0, _P1, _P2 = 233865.165, 28959.4644, 549.387468  # the leading coefficient is 1
_Q0, _Q1, _Q2, _Q3 = 233865.301, 106913.489, 5006.61154, 35.1347009


@inline
def tanh(x: Vector) -> Vector:
    """The hyperbolic tangent."""
    x = minimum(maximum(x, -_LIMIT), _LIMIT)
    s = x * x
    return x * fma(fma(s + _P2, s, _P1), s, _P0) / fma(fma(fma(s, _Q3, _Q2), s, _Q1), s, _Q0)


@inline
def sigmoid(x: Vector) -> Vector:
    """1/2 + tanh(x/2)/2, with the halves folded into the coefficients."""
    x = minimum(maximum(x, -2 * _LIMIT), 2 * _LIMIT)
    s = x * x
    above = x * fma(fma(s + 4 * _P2, s, 16 * _P1), s, 64 * _P0)
    return above / fma(fma(fma(s, 4 * _Q3, 16 * _Q2), s, 64 * _Q1), s, 256 * _Q0) + 0.5


@inline
def exp(x: Vector) -> Vector:
    """e to the x, for x <= 0. It is exactly 1 at 0, and exactly 0 from -88 down, so masks are exact."""
    x = maximum(x, -88.0)
    whole = fma(x, 1.44269504, ROUNDER + 127)
    r = fma(whole - (ROUNDER + 127), -0.693147181, x)
    series = fma(fma(fma(fma(r, 0.0418756669, 0.167670298), r, 0.499993719), r, 0.999984918), r, 1.0)
    return series * as_exponent(whole)


@inline
def elu(x: Vector) -> Vector:
    """x where it is positive, else exp(x) - 1."""
    return maximum(x, 0.0) + (exp(minimum(x, 0.0)) - 1.0)


@inline
def softplus(x: Vector) -> Vector:
    """log(1 + exp(x)), never negative."""
    small = exp(0.0 - absolute(x))
    z = small / (small + 2.0)  # log(1 + small) = 2 atanh(z)
    s = z * z
    return fma(z, fma(fma(fma(fma(s, 2 / 9, 2 / 7), s, 2 / 5), s, 2 / 3), s, 2.0), maximum(x, 0.0))
