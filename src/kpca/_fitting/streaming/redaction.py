"""Keeps training rows out of the stored state of a Fourier fit.

In memory, a fit holds a sample for `approximation_error_`. Only a stream in progress
stores that sample.
"""

from dataclasses import replace

import numpy as np

from ..._data.arrays import FLOAT64
from ..._runtime.threads import Job
from ..fit import Fit, working
from ..sample import Sample
from .stream import Stream
from .transfer import TransferError

type Records = tuple[Fit | None, Stream | None]


def remove_sample(fit: Fit | None, stream: Stream | None) -> Records:
    if fit is None or stream is None or stream.sketch is None or stream.is_in_progress:
        return fit, stream
    if stream.sketch.features.has_landmarks or not fit.has_sample:
        return fit, stream
    no_rows = stream.sketch.survey.uniform.take(np.arange(0))
    stored = replace(fit, rows=no_rows.rows)
    if fit.alpha is None:
        with working(stream.goal.job, fit.model.kernel):
            error = fit.error
        stored = replace(stored, row_weights=None, masses=None, known_error=error)
        stream = replace(
            stream,
            sketch=replace(stream.sketch, hidden_error=TransferError(error)),
            # An inverse that is requested later would be fitted to later rows alone.
            settings=stream.settings | {"fit_inverse_transform": False},
        )
    return stored.read() if fit.was_read else stored, _set_sample(stream, no_rows)


def recover_sample(fit: Fit | None, stream: Stream | None) -> Records:
    """Recover the rows Y of a learned inverse, from (K + α W⁻¹) C = Y - mean."""
    if fit is None or stream is None or fit.has_sample or fit.model.inverse is None:
        return fit, stream
    inverse, weights, masses = fit.model.inverse, fit.inverse_weights, fit.masses
    assert stream.sketch is not None
    assert fit.alpha is not None
    assert weights is not None
    assert masses is not None
    assert fit.row_weights is not None
    with Job(1):
        rows = inverse.map(inverse, inverse.dense_basis.astype(FLOAT64), "rows")
    rows += fit.alpha * inverse.weights / weights[:, None]
    recovered = replace(fit, rows=rows.astype(fit.dtype))
    # Given its inclusion, a row's draw is uniform below its inclusion probability.
    survey, chances = stream.sketch.survey, (fit.row_weights / masses).clip(max=1)
    draws = chances * np.arange(1, len(rows) + 1) / (len(rows) + 1)
    rates = fit.row_weights * survey.weight_totals.unit
    sample = Sample(survey.uniform.size, recovered.rows, draws, rates, rates, chances)
    return recovered.read() if fit.was_read else recovered, _set_sample(stream, sample)


def _set_sample(stream: Stream, sample: Sample) -> Stream:
    assert stream.sketch is not None
    survey = replace(stream.sketch.survey, uniform=sample, spread=None)
    return replace(stream, sketch=replace(stream.sketch, survey=survey))
