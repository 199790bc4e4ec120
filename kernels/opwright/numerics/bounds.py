"""The room round an exact result that float arithmetic needs."""

from typing import NamedTuple

from opwright.core.dtypes import Array

FUNCTION_ROUNDINGS = 16
"""What a library's exp, log or tanh may lose: 8 units in the last place."""

LEAST_NORMAL = 2.0**-126


class Band(NamedTuple):
    """The exact result in float64, and the distance from it that float32 arithmetic can give."""

    exact: Array
    slack: Array
    noise: Array | None = None
    """The usual error of a sum in order, which is far less where sums are long."""


Bands = dict[str, Band]
