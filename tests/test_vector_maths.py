"""Error bounds of the native exp, expm1, tanh and sine, against long double.

They hold for every instruction set; KPCA_INSTRUCTION_SET chooses the one under test.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from reference import DTYPES

from kpca._backends.tiles import TileEvaluator
from kpca._kernels.formula import Formula, Link, Metric

# On Windows and arm64 macOS, long double is float64, and no reference for float64.
HAS_EXTENDED_PRECISION = np.finfo(np.longdouble).eps < np.finfo(np.float64).eps
pytestmark = pytest.mark.parametrize(
    "dtype", DTYPES if HAS_EXTENDED_PRECISION else [np.float32]
)

PI = 4 * np.arctan(np.longdouble(1))


def native(link, t, dtype, **numbers):
    """link(t), as the kernel between the row [1] and each row [t]."""
    basis = TileEvaluator(
        Formula(Metric.DOT, link, **numbers), t[:, None], np.dtype(dtype)
    )
    return basis.features(np.ones((1, 1), dtype))[0]


def magnitudes(dtype, dense_until):
    """Every normal binade, and an even grid where the function changes."""
    info = np.finfo(dtype)
    binades = 2 ** np.linspace(info.minexp + 4, info.maxexp - 0.01, 50_000)
    grid = np.random.default_rng(0).uniform(0, dense_until, 50_000)
    return np.concatenate([[0], binades, grid, grid / 100, [info.max]]).astype(dtype)


def both_signs(t):
    return np.concatenate([t, -t])


def assert_within(actual, expected, epsilons, absolute=0):
    allowed = epsilons * np.finfo(actual.dtype).eps * abs(expected) + absolute
    errors = abs(actual - expected)
    worst = np.argmax(errors - allowed)
    assert (errors <= allowed).all(), (actual[worst], expected[worst])


def test_exp_is_within_3_epsilons_until_it_underflows(dtype):
    t = -magnitudes(dtype, 760 if dtype == np.float64 else 110)
    with np.errstate(under="ignore"):
        expected = np.exp(t.astype(np.longdouble))
    flushed = 2 * np.finfo(dtype).smallest_normal
    assert_within(native(Link.EXP, t, dtype), expected, 3, absolute=flushed)


def test_exp_underflows_to_zero_and_stays_between_0_and_1(dtype):
    t = -magnitudes(dtype, 760)
    actual = native(Link.EXP, t, dtype)
    assert_array_equal(actual[t < np.log(np.finfo(dtype).smallest_normal) - 1], 0)
    assert (actual.min(), actual.max()) == (0, 1)


def test_exp_of_a_distance_that_rounding_made_negative_is_1(dtype):
    assert_array_equal(native(Link.EXP, magnitudes(dtype, 1), dtype), 1)


def test_expm1_is_within_4_epsilons(dtype):
    t = -magnitudes(dtype, 50)
    expected = np.expm1(t.astype(np.longdouble))
    assert_within(native(Link.EXP, t, dtype, offset=1), expected, 4)


def test_tanh_is_within_6_epsilons(dtype):
    t = both_signs(magnitudes(dtype, 40))
    assert_within(native(Link.TANH, t, dtype), np.tanh(t.astype(np.longdouble)), 6)


@pytest.mark.parametrize("start", [-15, -3, 0.5, 3, 15])
def test_a_small_step_of_tanh_keeps_its_digits(dtype, start):
    t = both_signs(magnitudes(dtype, 1))
    t = t[(abs(t) < 0.5) & (abs(t) > 1e-20)]
    long, start = t.astype(np.longdouble), np.longdouble(start)
    expected = np.sinh(long) / (np.cosh(start) * np.cosh(start + long))
    assert_within(native(Link.TANH, t, dtype, offset=float(start)), expected, 10)


@pytest.mark.parametrize("start", [-15, -3, 3, 15])
def test_a_step_of_tanh_of_any_length_is_within_12_epsilons_of_1(dtype, start):
    t = both_signs(magnitudes(dtype, 40))
    expected = np.tanh(start + t.astype(np.longdouble)) - np.tanh(np.longdouble(start))
    actual = native(Link.TANH, t, dtype, offset=start)
    assert_within(actual, expected, 0, absolute=12 * np.finfo(dtype).eps)


def test_the_slope_of_tanh_is_within_12_epsilons_of_its_peak(dtype):
    t = both_signs(magnitudes(dtype, 40))
    expected = 1 - np.tanh(t.astype(np.longdouble)) ** 2
    actual = native(Link.TANH_SLOPE, t, dtype)
    assert_within(actual, expected, 0, absolute=12 * np.finfo(dtype).eps)


def sines_and_cosines(turns, dtype):
    return native(Link.SINE, np.repeat(turns, 2), dtype).reshape(-1, 2).T


def test_sine_is_within_4_epsilons_while_the_argument_resolves_half_a_turn(dtype):
    turns = both_signs(magnitudes(dtype, 100))
    turns = turns[abs(turns) < 0.5 / np.finfo(dtype).eps]
    halves = np.rint(2 * turns.astype(np.longdouble))
    expected = np.sin(2 * PI * (turns - halves / 2)) * (1 - 2 * (halves % 2))
    assert_within(sines_and_cosines(turns, dtype)[0], expected, 4)


def test_cosine_adds_only_the_rounding_of_its_quarter_turn(dtype):
    turns = both_signs(magnitudes(dtype, 100))
    turns = turns[abs(turns) < 100]
    expected = np.cos(2 * PI * (turns - np.rint(turns)))
    rounding = 4 * np.spacing(abs(turns) + dtype(0.25))
    assert_within(sines_and_cosines(turns, dtype)[1], expected, 4, absolute=rounding)


def test_sine_is_bounded_at_any_argument(dtype):
    values = sines_and_cosines(both_signs(magnitudes(dtype, 100)), dtype)
    assert abs(values).max() <= 1 + 2 * np.finfo(dtype).eps


def test_the_caller_keeps_its_denormals(dtype):
    """The native code flushes them to zero, for speed, only while it runs."""
    native(Link.EXP, -magnitudes(dtype, 760), dtype)
    smallest = np.finfo(dtype).smallest_normal
    assert smallest / dtype(4) * dtype(4) == smallest


@pytest.mark.parametrize("degree", [0.3, 2.5, -0.5])
def test_a_fractional_power(dtype, degree):
    info = np.finfo(dtype)
    t = magnitudes(dtype, 4)[1:]
    logarithm = degree * np.log(t.astype(np.longdouble))
    inside = (abs(logarithm) < np.log(info.max) - 3) & (t < info.max / 4)
    powers = native(Link.POWER, t, dtype, degree=degree)
    epsilons = 4 + 2 * abs(logarithm[inside])
    assert_within(powers[inside], np.exp(logarithm[inside]), epsilons, 2 * info.tiny)
    edges = np.array([0, -1e-30, info.max / 4], dtype)
    assert_array_equal(
        native(Link.POWER, edges, dtype, degree=2.5), [0, np.nan, np.inf]
    )
