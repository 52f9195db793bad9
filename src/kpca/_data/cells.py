"""Arrays whose cells are not plain numbers: objects, text, dates and masked values.

NumPy would turn some of these into numbers without a word: a date into its count of
ticks, and a missing date into -9.2e18. Here a missing cell becomes NaN, and any other
that is not a real number is refused.
"""

import datetime
from collections.abc import Callable
from contextlib import suppress
from types import NoneType

import numpy as np

from .arrays import FLOAT64, float_dtype

COMPLEX = "Complex data not supported: split X into real and imaginary parts."

_TIMES = np.datetime64, np.timedelta64, datetime.date, datetime.time, datetime.timedelta
_TIME_ADVICE = "Encode them as numbers first, in a unit of your choice, or drop them."
_TEXT_ADVICE = (
    "Encode it as a number, or as NaN if it is missing. If X was read from a file, "
    "check the reader's separator, decimal mark, header row and missing values"
)
# Objects that `astype` converts rightly, or else raises for.
_PLAIN = float, int, np.floating, np.integer, np.bool_, str, NoneType
# pandas' markers are known by name, so that pandas need not be imported.
_MISSING = "NoneType", "NAType", "NaTType", "MaskedConstant"


def numbers(cells: np.ndarray, label: Callable[[int], str] = str) -> np.ndarray:
    """A two-dimensional array as real numbers. `label` names a column in errors."""
    if type(cells) is not np.ndarray:
        return with_gaps(np.asarray(cells), np.ma.getmaskarray(cells), label)
    match cells.dtype.kind:
        case "f" | "i" | "u" | "b":
            return cells
        case "O":
            return _from_objects(cells, label)
        case "c":
            raise ValueError(COMPLEX)
        case "M" | "m":
            raise ValueError(
                f"X holds dates or durations ({cells.dtype}) in column {label(0)}. "
                + _TIME_ADVICE
            )
    what = "text" if cells.dtype.kind in "SUT" else f"values of type {cells.dtype}"
    raise ValueError(f"X holds {what}. Encode them as numbers first.")


def with_gaps(
    cells: np.ndarray, missing: np.ndarray, label: Callable[[int], str] = str
) -> np.ndarray:
    """`numbers`, with NaN in the `missing` cells, whatever those held."""
    if not missing.any():
        return numbers(cells, label)
    if cells.dtype.kind == "O":
        cells = np.where(missing, np.nan, cells)
    values = numbers(cells, label)
    values = values.astype(float_dtype(values))
    values[missing] = np.nan
    return values


def _from_objects(cells: np.ndarray, label: Callable[[int], str]) -> np.ndarray:
    kinds = set(map(type, cells.flat))
    # NumPy's duration is a subclass of its integer.
    if np.timedelta64 not in kinds and all(issubclass(kind, _PLAIN) for kind in kinds):
        with suppress(ValueError, OverflowError):  # The loop below finds the cell.
            return cells.astype(FLOAT64)
    values = np.empty(cells.shape)
    for (row, column), cell in np.ndenumerate(cells):
        try:
            values[row, column] = _number(cell)
        except (TypeError, ValueError, OverflowError) as error:
            place = f"{cell!r:.60}, at row {row}, column {label(column)}"
            raise _refusal(cell, place, error) from None
    return values


def _number(cell: object) -> float:
    if type(cell).__name__ in _MISSING:
        return np.nan
    if isinstance(cell, np.datetime64 | np.timedelta64) and np.isnat(cell):
        return np.nan
    if isinstance(cell, (*_TIMES, np.complexfloating)):
        raise TypeError("it is not a real number")
    return float(cell)  # type: ignore[arg-type]


def _refusal(cell: object, place: str, error: Exception) -> Exception:
    if isinstance(cell, str | bytes):
        return ValueError(f"X holds text, {place}. {_TEXT_ADVICE}: {error}")
    if isinstance(cell, _TIMES):
        return ValueError(f"X holds dates, times or durations: {place}. {_TIME_ADVICE}")
    # scikit-learn's estimator checks expect a TypeError for a dict.
    kind = TypeError if isinstance(cell, dict) else ValueError
    return kind(f"X holds a non-number, {place}. Encode it as a number: {error}")
