"""Convert a pickle or joblib file that kpca 0.1.0 wrote.

Usage: python -m kpca.migrate OLD NEW

Those pickles name kpca's internal modules, which have since moved. The estimators may
lie anywhere in the file, as inside a pipeline. Reading a pickle runs the code that it
names, so convert only files that you trust.
"""

import argparse
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import joblib
import numpy as np

from ._api.base import ModelEstimator
from ._api.estimator import KernelPCA
from ._api.novelty import NoveltyDetector
from ._data.arrays import FLOAT64
from ._data.weights import WeightTotals
from ._fitting.features.interface import Plan
from ._fitting.features.methods import METHODS
from ._fitting.features.sums import Sums
from ._fitting.fit import Fit
from ._fitting.sample import Sample
from ._fitting.streaming.sketch import Sketch
from ._fitting.streaming.solve import Shown
from ._fitting.streaming.stream import Goal, Stream
from ._fitting.streaming.survey import Survey
from ._kernels.given import CallableKernel
from ._kernels.kernel import Kernel
from ._kernels.names import KERNELS
from ._kernels.stationary import Sinusoids
from ._linalg.columns import extreme_signs
from ._linalg.request import Request
from ._model.detector.record import Detector
from ._model.detector.scaling import Scaling
from ._model.expansion import Expansion, Subspace
from ._model.files import FilePath, replacing
from ._model.model import Model
from ._runtime.memory import Budget
from ._runtime.threads import Job

__all__ = ["convert"]


def convert(old: FilePath, new: FilePath) -> None:
    """Read the pickle or joblib file `old`, and write it to `new` in today's form.

    The result is a plain pickle, which `pickle.load` and `joblib.load` both read. Call
    this from your own script if the file names a function or class defined there.

    Parameters
    ----------
    old, new : str or path-like
        They may be the same. `new` is replaced only once it is whole.
    """
    with _old_layout():
        contents = joblib.load(old)
    with replacing(new) as file:
        pickle.dump(contents, file)


class _Record(SimpleNamespace):
    """This takes the fields of any of 0.1.0's internal classes."""

    def solve(self) -> None:
        """A stream that was not yet solved is pickled with this method."""


def _kernel(old: _Record) -> Kernel:
    if old.function is None:
        return KERNELS[old.name].from_parameters(vars(old))
    # 0.1.0 wrapped the user's function and kernel_params in a partial.
    function = partial(old.function.func, *old.function.args)
    return CallableKernel(
        gamma=old.gamma,
        function=function if function.args else function.func,
        keywords=old.function.keywords,
        matrix_rows=old.matrix_rows,
    )


def _model(*values: Any) -> Model:
    """0.1.0 pickled a model as a call with its fields, in this order."""
    kernel, method, basis, weights, bias, mean_weights, mean_norm = values[:7]
    eigenvalues, trace, n_samples, n_features, precision, sparse = values[7:13]
    names, inverse, location, scale, limit = values[13:]
    kernel = _kernel(kernel)
    subspace = Subspace(
        Sinusoids.of(kernel) if method == "fourier" else kernel,
        *(basis, weights, bias, precision),
        mean_weights=mean_weights,
        mean_norm=mean_norm,
    )
    if inverse is not None:
        map_ = inverse.subspace
        inverse = Expansion(map_.kernel, map_.basis, map_.weights, map_.bias)
    scaling = None if scale is None else Scaling(location, scale)
    watches = scale is not None or limit is not None
    model = Model(
        *(subspace, method, eigenvalues, trace, n_samples, n_features, sparse),
        feature_names=names,
        inverse=inverse,
        detector=Detector(scaling, limit) if watches else None,
    )
    vars(model)["matrix_rows"] = values[0].matrix_rows  # Its estimator now holds this.
    return model


def _stream(old: _Record, goal: Goal) -> Stream:
    """It keeps its basis and gamma, since 0.1.0 held too few rows to choose others."""
    sums, sample = old.summary.sums, old.summary.sample
    method, kernel, basis = (
        old.sketch.method,
        _kernel(old.sketch.kernel),
        old.sketch.basis,
    )
    features = METHODS[method](kernel, basis, old.sketch.precision)
    ones = np.ones(len(sample.keys))
    uniform = Sample(
        sample.size,
        sample.rows,
        draws=sample.keys / 2.0**64,
        weights=ones,
        rates=ones,
        chances=ones * len(ones) / sums.count,
    )
    weight = float(sums.count)
    sketch = Sketch(
        features,
        Sums(weight, sums.mean, sums.scatter, sums.diagonal),
        Survey(uniform, uniform.take(slice(0)), sums.count, WeightTotals(weight)),
        missed=0.0,
    )
    landmarks = basis if features.has_landmarks else "kmeans"
    plan = Plan(method, kernel, basis.shape[0], landmarks, seed=0)
    stream = Stream(plan, basis.shape[1], old.names, old.settings, goal, sketch)
    if features.has_landmarks:
        return stream
    # 0.1.0 took the signs of Fourier components from the scores of these rows.
    rows = sample.rows[:256]
    scores = stream.solved()[1].model.subspace(rows)
    return replace(stream, shown=Shown(rows, scores * extreme_signs(scores, FLOAT64)))


def _fit(old: _Record) -> Fit:
    fit = Fit(old.model, old.dtype, old.rows, old.eigenvectors, old.alpha)
    if old.eigenvectors is not None:
        return fit
    ones = np.ones(old.rows.shape[0])
    masses = ones * old.model.n_samples / len(ones)
    return replace(fit, row_weights=ones, masses=masses).read()


def _goal(result: Any) -> Goal:
    if result.solve is None:  # It is solved, and the next batch will bring a new goal.
        return Goal(Request(), None, Job())
    request, alpha, job = result.solve.args
    budget = Budget(request.budget.requested)
    options = Request(
        n_components=request.n_components,
        eigen_solver=request.eigen_solver,
        tol=request.tol,
        max_iter=request.max_iter,
        remove_zero_eig=request.remove_zero_eig,
        budget=budget,
    )
    return Goal(options, alpha, Job(job.n_jobs, job.verbose))


def _estimator_state(old: dict[str, Any]) -> dict[str, Any]:
    if "false_alarm_rate" in old:  # It is a detector, which did not screen its rows.
        old["screen"] = True
        if "limit_" in old:
            old["excluded_"] = np.zeros(0, np.intp)
    if "_result" not in old:
        return old
    result = old.pop("_result")
    stream, fit = old["_stream"], vars(result).get("fit")
    if stream is not None:
        old["_stream"] = _stream(stream, _goal(result))
    old["_solved"], old["_matrix_rows"] = None, False
    if fit is not None:
        old["_matrix_rows"] = fit.model.matrix_rows
        old["_solved"] = _fit(fit)
    return old


_OLD_NAMES: dict[str, dict[str, object]] = {
    "_approximate": {"Sketch": _Record, "Summary": _Record},
    "_estimator": {"KernelPCA": KernelPCA, "_Deferred": _Record},
    "_fit": {"Fit": _Record},
    "_kernels": {"Kernel": _Record},
    "_memory": {"Budget": _Record},
    "_model": {"Model": _model},
    "_novelty": {"NoveltyDetector": NoveltyDetector},
    "_solvers.spectrum": {"Request": _Record},
    "_stream": {"Stream": _Record},
    "_sums": {"Sample": _Record, "Sums": _Record},
    "_threads": {"Job": _Record},
}


@contextmanager
def _old_layout() -> Iterator[None]:
    """Lend 0.1.0's names to the unpickler, and convert each estimator that it builds.

    A user's subclass is built by its own name, so the hook is on our base class.
    """
    restore = ModelEstimator.__setstate__

    def convert_state(estimator: ModelEstimator, state: dict[str, Any]) -> None:
        restore(estimator, _estimator_state(state))

    with ExitStack() as stack:
        stack.enter_context(patch.object(ModelEstimator, "__setstate__", convert_state))
        for name, members in _OLD_NAMES.items():
            if (module := sys.modules.get(f"kpca.{name}")) is None:
                module = sys.modules[f"kpca.{name}"] = ModuleType(f"kpca.{name}")
                stack.callback(sys.modules.pop, module.__name__)
            stack.enter_context(patch.multiple(module, create=True, **members))  # type: ignore[call-overload]
        yield


def _main() -> None:
    parser = argparse.ArgumentParser(
        "python -m kpca.migrate", description=__doc__.splitlines()[0]
    )
    parser.add_argument("old", help="the pickle or joblib file to read")
    parser.add_argument("new", help="the file to write")
    paths = parser.parse_args()
    try:
        convert(paths.old, paths.new)
    except (AttributeError, ImportError) as error:
        parser.exit(
            1,
            f"{paths.old} names code that cannot be imported here: {error}. Call "
            "kpca.migrate.convert(old, new) from a script that defines it.\n",
        )
    except OSError as error:
        parser.exit(1, f"{error}\n")
    except (
        pickle.UnpicklingError,
        EOFError,
        KeyError,
        IndexError,
        ValueError,
    ) as error:
        parser.exit(1, f"{paths.old} is not a whole pickle or joblib file: {error!r}\n")


if __name__ == "__main__":
    _main()
