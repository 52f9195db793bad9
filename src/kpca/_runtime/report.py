"""Progress bars and warnings."""

import sys
import warnings
from collections.abc import Iterable

from .threads import current_job


class ConvergenceWarning(UserWarning):
    """Some pre-images did not converge. `rows` holds their positions."""

    rows: Iterable[int] = ()


def progress[T](steps: Iterable[T], label: str, *, leave: bool = True) -> Iterable[T]:
    """`steps`, behind a progress bar if the current call is verbose."""
    if not current_job().verbose:
        return steps
    from tqdm.auto import tqdm

    return tqdm(steps, desc=label, leave=leave, delay=0 if leave else 1)


def warn(message: str | Warning) -> None:
    """Warn from the user's own line, however deep inside the package we are."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("kpca.", "sklearn.")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
