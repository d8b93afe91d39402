"""Checks for the plain arguments of public functions."""

import operator
from typing import Any

from numtensor.errors import DTypeError, InvalidArgumentError


def whole_number(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    """`value`, a Python or NumPy integer or an integer tensor of rank 0, as an int within the limits."""
    try:
        number = operator.index(value)
    except TypeError:
        raise DTypeError(f"{name} must be an integer; got {value!r}.") from None
    if least is not None and number < least:
        raise InvalidArgumentError(f"{name} must be at least {least}; got {number}.")
    if most is not None and number > most:
        raise InvalidArgumentError(f"{name} must be at most {most}; got {number}.")
    return number
