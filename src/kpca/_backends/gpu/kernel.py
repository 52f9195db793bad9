"""The Triton code that forms a float32 tile and multiplies it by a block of vectors.

`Formula` gives the metrics and links. Dot products use "tf32x3", which has float32's
accuracy on tensor cores; plain TF32 would leave eigenvalues off by 2e-3.
"""

import triton
import triton.language as tl

from ..._kernels.formula import Link, Metric

OPTIONS = {"num_warps": 8, "num_stages": 2, "enable_fp_fusion": True}

# Triton reads a global only if it is marked as a constant.
SQUARED = tl.constexpr(Metric.SQUARED.value)
MANHATTAN = tl.constexpr(Metric.MANHATTAN.value)
CHI_SQUARED = tl.constexpr(Metric.CHI_SQUARED.value)
IDENTITY = tl.constexpr(Link.IDENTITY.value)
EXP = tl.constexpr(Link.EXP.value)
POWER = tl.constexpr(Link.POWER.value)
POWER_STEP = tl.constexpr(Link.POWER_STEP.value)
TANH = tl.constexpr(Link.TANH.value)
SINE = tl.constexpr(Link.SINE.value)
RATIONAL = tl.constexpr(Link.RATIONAL.value)
MATERN = tl.constexpr(Link.MATERN.value)
TANIMOTO = tl.constexpr(Link.TANIMOTO.value)
# These are just inside the range of normal float32 numbers.
TINY, HUGE = tl.constexpr(1e-37), tl.constexpr(1e37)


@triton.jit
def probe(out: tl.tensor) -> None:
    """The least that needs all of Triton's tools."""
    tl.store(out, 1.0)


@triton.jit
def _expm1(t: tl.tensor) -> tl.tensor:
    """For t <= 0. Triton's own does not run in its interpreter."""
    small = tl.maximum(t, -0.35)
    series = 1 + small * (1 / 7)
    for n in tl.static_range(6, 1, -1):
        series = 1 + series * small * (1 / n)
    return tl.where(t > -0.35, small * series, tl.exp(t) - 1)


@triton.jit
def _exp_less(t: tl.tensor, OFFSET: tl.constexpr) -> tl.tensor:
    """exp(t) - OFFSET, for t <= 0."""
    return _expm1(t) if OFFSET else tl.exp(t)


@triton.jit
def _matern(r: tl.tensor, OFFSET: tl.constexpr, DEGREE: tl.constexpr) -> tl.tensor:
    decay, square = tl.exp(-r), (DEGREE - 1) / 3
    value = (1 + r * (1 + r * square)) * decay
    if DEGREE == 0:
        value = _exp_less(-r, OFFSET)
    elif OFFSET:
        # Subtracting 1 cancels at a small r, where exp(r) - P(r) is a short series.
        small = tl.minimum(r, 0.5)
        series = small * (1 / 9)
        for n in tl.static_range(8, 2, -1):
            series = (1 + series) * small * (1 / n)
        near = (square - 0.5 - 0.5 * series) * r * r * decay
        value = tl.where(r < 0.5, near, value - 1)
    return value


@triton.jit
def _link(
    t: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    s: tl.float32,
    degree: tl.float32,
    tanh_offset: tl.float32,
    LINK: tl.constexpr,
    OFFSET: tl.constexpr,
    DEGREE: tl.constexpr,
) -> tl.tensor:
    value = t
    if LINK == EXP:
        value = _exp_less(t, OFFSET)
    elif LINK == RATIONAL:
        rise = tl.minimum(-t / s, HUGE)
        # The second term puts back what rounding 1 + rise took away.
        logarithm = tl.log(1 + rise) + (rise - ((1 + rise) - 1)) / (1 + rise)
        value = _exp_less(-degree * logarithm, OFFSET)
    elif LINK == MATERN:
        value = _matern(tl.sqrt(-2 * t), OFFSET, DEGREE)
    elif LINK == TANIMOTO:
        # The bound holds by itself, unless a wild row's term was clipped.
        value = tl.maximum(2 * t / tl.maximum(-t - a - b, TINY), -1.0)
        value = value if OFFSET else value + 1
    elif LINK == POWER:
        value = tl.full(t.shape, 1, tl.float32)
        for _ in range(DEGREE):
            value *= s + t
    elif LINK == POWER_STEP:
        a_step, b_step, power = a, b, s
        for _ in tl.static_range(DEGREE - 1):
            value = value * (s + a + b + t) + power * t
            value += a_step * (b + t) + b_step * (a + t)
            a_step = a_step * (s + a) + power * a
            b_step = b_step * (s + b) + power * b
            power *= s
    elif LINK == TANH:
        q = _expm1(-2 * tl.abs(s + t))
        tangent = tl.where(s + t < 0, q, -q) / (2 + q)
        value = tangent * (1 - tanh_offset * tanh_offset) / (1 + tanh_offset * tangent)
    elif LINK == SINE:
        turns = t + b
        value = tl.sin(6.283185307179586 * (turns - tl.floor(turns + 0.5)))
    else:
        tl.static_assert(LINK == IDENTITY, "The fused kernel lacks this link.")
    return value


@triton.jit
def _direct(
    x: tl.tensor,
    y: tl.tensor,
    x_rows: tl.int32,
    y_rows: tl.int32,
    columns: tl.int32,
    rests: tl.tensor,
    METRIC: tl.constexpr,
) -> tl.tensor:
    """The metric from direct differences. x and y point into their first columns."""
    total = tl.zeros((x.shape[0], y.shape[0]), tl.float32)
    for column in range(columns):
        left, right = tl.load(x)[:, None], tl.load(y)[None, :]
        gap = left - right
        if METRIC == SQUARED:
            term = gap * gap
        elif METRIC == CHI_SQUARED:
            term = gap / tl.maximum(left + right, TINY) * gap
        else:
            tl.static_assert(METRIC == MANHATTAN, "The fused kernel lacks this metric.")
            term = tl.abs(gap)
        total += tl.load(rests + column) * term
        x += x_rows
        y += y_rows
    return tl.maximum(total, -HUGE)


@triton.jit
def project(
    x: tl.tensor,
    x_exact: tl.tensor,
    x_terms: tl.tensor,
    x_rows: tl.int32,
    y: tl.tensor,
    y_exact: tl.tensor,
    y_terms: tl.tensor,
    y_rows: tl.int32,
    rests: tl.tensor,
    vectors: tl.tensor,
    out: tl.tensor,
    count: tl.int32,
    span: tl.int32,
    columns: tl.int32,
    constant: tl.float32,
    degree: tl.float32,
    tanh_offset: tl.float32,
    far: tl.float32,
    METRIC: tl.constexpr,
    LINK: tl.constexpr,
    OFFSET: tl.constexpr,
    DEGREE: tl.constexpr,
    ANY_FAR: tl.constexpr,
    PRODUCTS: tl.constexpr,
    WIDE: tl.constexpr,
    SLICE: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """One program takes HEIGHT rows of x, GROUP vectors, and `span` of y's rows.

    All arrays are padded to whole blocks, and y has `count` real rows. WIDE rows have
    more than one SLICE of columns. Their number is no constant, or Triton would unroll
    the loop over slices and keep several in shared memory, which small cards lack.
    """
    i = tl.program_id(0).to(tl.int64) * HEIGHT + tl.arange(0, HEIGHT)
    c = tl.program_id(1) * GROUP + tl.arange(0, GROUP)
    width, part = tl.num_programs(1) * GROUP, tl.program_id(2)
    k, depth = tl.arange(0, SLICE), tl.cdiv(columns, SLICE) * SLICE
    a = tl.load(x_terms + i)[:, None]
    whole = tl.load(x + i[:, None] * depth + k[None, :])
    total = tl.zeros((HEIGHT, GROUP), tl.float32)
    lost = tl.zeros((HEIGHT, GROUP), tl.float32)
    for start in range(part * span, tl.minimum(count, (part + 1) * span), WIDTH):
        j = (start + tl.arange(0, WIDTH)).to(tl.int64)
        b = tl.load(y_terms + j)[None, :]
        x_first, y_first = x_exact + i, y_exact + j
        if not PRODUCTS:
            t = _direct(x_first, y_first, x_rows, y_rows, columns, rests, METRIC)
        elif WIDE:
            t = tl.zeros((HEIGHT, WIDTH), tl.float32)
            for done in range(0, depth, SLICE):
                u = tl.load(x + i[:, None] * depth + done + k[None, :])
                v = tl.load(y + j[None, :] * depth + done + k[:, None])
                t += tl.dot(u, v, input_precision="tf32x3")
        else:
            v = tl.load(y + j[None, :] * SLICE + k[:, None])
            t = tl.dot(whole, v, input_precision="tf32x3")
        if PRODUCTS and METRIC == SQUARED:
            t = tl.minimum(t + (a + b), 0.0)
        if ANY_FAR:  # noqa: SIM102  (settled at compile time, unlike the next line)
            if tl.maximum(tl.min(a), tl.min(b)) <= -far:
                t = _direct(x_first, y_first, x_rows, y_rows, columns, rests, METRIC)
        tile = _link(t, a, b, constant, degree, tanh_offset, LINK, OFFSET, DEGREE)
        block = tl.load(vectors + j[:, None] * width + c[None, :])
        # This is Kahan's sum. GeForce cards add float64 at 1/64 of float32's rate.
        step = tl.dot(tile, block, input_precision="tf32x3") - lost
        lost = ((total + step) - total) - step
        total += step
    row = part.to(tl.int64) * x_rows + i[:, None]
    tl.store(out + row * width + c[None, :], total.to(tl.float64) - lost.to(tl.float64))
