# Vector elementary functions. tests/test_vector_maths.py holds their error bounds.

from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_PI, M_SQRT2, NAN, exp2

cdef enum:
    SINGLE = MANTISSA == 23
    EXPONENT_BIAS = 1023 - 896 * SINGLE
    # Taylor terms that bring the truncation error down to the rounding error.
    EXP_TERMS = 12 - 5 * SINGLE
    TABLE_TERMS = 7 - 4 * SINGLE
    LOG_TERMS = 10 - 5 * SINGLE
    SINE_TERMS = 11 - 5 * SINGLE


cdef inline real rounder() noexcept nogil:
    """Adding this to a number rounds it to an integer, kept in the lowest bits."""
    return 1.5 * (1LL << MANTISSA)


cdef inline real largest_exponent() noexcept nogil:
    """exp is finite at this argument, and exactly zero at its negative."""
    return 88 if SINGLE else 709


cdef inline real tiny() noexcept nogil:
    """This is a little above the smallest normal number, and its inverse is finite."""
    return 1e-37 if SINGLE else 1e-307


cdef inline double factorial(int n) noexcept nogil:
    cdef double product = 1
    cdef int i
    for i in range(2, n + 1):
        product *= i
    return product


cdef inline vec exp_less(vec x, vec offset) noexcept nogil:
    """exp(x) - offset, for x <= largest_exponent(). An offset of 1 gives expm1."""
    cdef vec magic = splat(rounder() + EXPONENT_BIAS), shifted, n, r, even, odd, power
    cdef int i
    x = vmax(x, splat(-largest_exponent()))
    # x = n ln 2 + r, with ln 2 in two parts so that the first product is exact.
    shifted = x * splat(M_LOG2E) + magic
    n = shifted - magic
    r = x - n * splat(0.693145751953125) - n * splat(1.42860682030941723212e-6)
    # Horner's rule in r², once for the odd and once for the even powers from r² on,
    # halves the chain of dependent operations.
    even = splat(1 / factorial(EXP_TERMS // 2 * 2))
    odd = splat(1 / factorial((EXP_TERMS - 1) // 2 * 2 + 1))
    for i in range(EXP_TERMS // 2 - 1, 0, -1):
        even = even * (r * r) + splat(1 / factorial(2 * i))
        if 2 * i + 3 <= EXP_TERMS:
            odd = odd * (r * r) + splat(1 / factorial(2 * i + 1))
    power = to_exponent(shifted)
    return power * ((odd * r + even) * (r * r) + r) + (power - offset)


cdef real ROOTS_OF_TWO[16]
ROOTS_OF_TWO[:] = [exp2(i / 16.0) for i in range(16)]


cdef inline vec exp_by_table(vec x) noexcept nogil:
    """exp(x), for x <= 0. With n in sixteenths, r is small and its series short."""
    cdef vec magic = splat(rounder() / 16), shifted, n, r, series, root
    cdef int i
    x = vmax(x, splat(-largest_exponent()))
    shifted = x * splat(M_LOG2E) + magic
    n = shifted - magic
    r = x - n * splat(0.693145751953125) - n * splat(1.42860682030941723212e-6)
    series = splat(1 / factorial(TABLE_TERMS))
    for i in range(TABLE_TERMS - 1, 0, -1):
        series = series * r + splat(1 / factorial(i))
    root = look_up(ROOTS_OF_TWO, shifted)
    return times_power(root * r * series + root, n)


cdef inline vec logarithm(vec x) noexcept nogil:
    """ln(x), for a normal x > 0."""
    cdef vec magic = splat(rounder()), shifted = add_exponent(magic, x * splat(M_SQRT2))
    # x = 2^n m with m near 1, and ln m = 2 atanh(z).
    cdef vec m = x / to_exponent(shifted), z = (m - splat(1)) / (m + splat(1))
    cdef vec series = splat(2.0 / (2 * LOG_TERMS - 1))
    cdef int i
    for i in range(LOG_TERMS - 1, 0, -1):
        series = series * (z * z) + splat(2.0 / (2 * i - 1))
    return series * z + (shifted - magic - splat(EXPONENT_BIAS)) * splat(M_LN2)


cdef inline vec log_one_plus(vec x) noexcept nogil:
    """ln(1 + x), for x >= 0. The second term restores what the sum rounded away."""
    cdef vec total = splat(1) + x
    return logarithm(total) + (x - (total - splat(1))) / total


cdef inline vec real_power(vec base, vec degree) noexcept nogil:
    """base^degree for a fractional degree: 0 at 0, and NaN below."""
    cdef vec zero = splat(0), exponent = degree * logarithm(base)
    cdef vec power = if_less(
        exponent, splat(largest_exponent()), exp_less(exponent, zero), splat(INFINITY)
    )
    return if_less(zero, base, power, if_less(base, zero, splat(NAN), base))


cdef inline vec tanh_step(vec t, vec decay) noexcept nogil:
    """tanh(c + t) - tanh(c), for 0 <= c <= 20, given decay = exp(-2c)."""
    cdef vec one = splat(1), total = one + decay
    cdef vec q = decay * exp_less(vmin(splat(-2) * t, splat(80)), one)
    return splat(-2) * q / (total * (total + q))


cdef inline vec sine_of_turns(vec t) noexcept nogil:
    """sin(2 pi t)."""
    cdef vec half = splat(0.5), magic = splat(rounder()), x, square, series
    cdef int i
    x = vmax(vmin(t - ((t + magic) - magic), half), -half)
    x = vmax(vmin(x, half - x), -half - x) * splat(2 * M_PI)
    square = -x * x
    series = splat(1 / factorial(2 * SINE_TERMS - 1))
    for i in range(SINE_TERMS - 1, 0, -1):
        series = series * square + splat(1 / factorial(2 * i - 1))
    return series * x
