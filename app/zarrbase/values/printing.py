"""Shows short floats as numpy prints them, so that a float32 0.1 is 0.1."""

from typing import Any

import numpy as np

from zarrbase.values.typed import Attributes


def as_meant(number: np.floating[Any]) -> float:
    """Convert a float16 or float32 to the float that it prints as, so that `= 0.1` finds it.

    Integers up to 2**32 stay exact.
    """
    exact = float(number)
    return exact if exact.is_integer() and abs(exact) <= 1 << 32 else float(str(number))


def as_printed(attributes: Attributes) -> Any:
    """Return the plain values, with short floats as they print: a float32 0.1 becomes 0.1."""

    def printed(plain: Any, value: Any) -> Any:
        if isinstance(value, np.float16 | np.float32):
            return as_meant(value)
        if isinstance(value, float):
            return float(value)
        if isinstance(value, dict):
            return {name: printed(plain[name], member) for name, member in value.items()}
        if (
            isinstance(plain, list)
            and isinstance(value, list | tuple | np.ndarray)
            and np.iterable(value)
        ):
            return list(map(printed, plain, value, strict=False))
        return plain

    return printed(attributes.plain, attributes.values())
