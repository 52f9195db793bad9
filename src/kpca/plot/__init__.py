"""Figures of fitted models. Each function draws on `ax`, or a new one, and returns it.

They need matplotlib, which the `plot` extra installs. Wherever one takes an estimator,
it also takes a pipeline that ends in it.
"""

try:
    import matplotlib.axes  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "kpca.plot needs matplotlib. Install kpca with its `plot` extra, or run "
        "`pip install matplotlib`.",
        name="matplotlib",
    ) from error

from .alarms import contributions, control_chart
from .components import gamma_sweep, loadings, scores, spectrum

__all__ = [
    "contributions",
    "control_chart",
    "gamma_sweep",
    "loadings",
    "scores",
    "spectrum",
]
