"""Products with a float32 kernel matrix, of which no tile ever reaches memory."""

from collections.abc import Callable
from math import tanh
from typing import assert_never

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..._data.arrays import FLOAT32, Array, place
from ..._kernels.formula import Formula, Link, Metric
from .blocked import Side, by_products

HEIGHT = 128  # A tile has this many new rows. Its width depends on the card.
PROGRAMS = 512  # This many fill a large card.
LEAST_TILES = 4  # A program takes at least this many, to repay its start.
# Tensor cores take no narrower block of vectors, and registers hold no wider one.
LEAST_GROUP, LARGEST_GROUP = 16, 64
# Beyond this offset, the kernel's form of a step of tanh cancels.
SATURATED = 3


def is_fusable(formula: Formula) -> bool:
    """Whether the fused kernel has the formula's link, to float32's accuracy."""
    match formula.link:
        case Link.IDENTITY | Link.EXP | Link.POWER_STEP | Link.SINE:
            return True
        case Link.RATIONAL | Link.MATERN | Link.TANIMOTO:
            return True
        case Link.POWER:
            return not (formula.degree % 1 or formula.offset)
        case Link.TANH:
            return abs(formula.offset) <= SATURATED
        case Link.TANH_SLOPE:
            return False
    assert_never(formula.link)


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def _padded(X: Tensor, columns: int) -> Tensor:
    """In float32, with zeros up to whole tiles of rows and a multiple of `columns`."""
    return pad(X.float(), (0, -X.shape[1] % columns, 0, -len(X) % HEIGHT)).contiguous()


def _exact_factors(formula: Formula, columns: int) -> tuple[Array, Array]:
    """Split each column's scale and weight as `Formula.exact_scale` does the scale.

    Rows are multiplied by the first, and the terms of their distance by the second.
    """
    power, rest = formula.exact_scale(FLOAT32)
    factors = formula.weighted(np.ones((1, columns)))[0]
    powers = np.ldexp(1.0, np.frexp(factors)[1] - 1)
    rests = (factors / powers) ** (2 if formula.metric == Metric.SQUARED else 1)
    return power * powers * (factors > 0), rest * rests


class PackedRows:
    """One side of the kernel's arguments."""

    def __init__(self, formula: Formula, X: Tensor, right: bool) -> None:
        side = Side.of(formula, X, right, FLOAT32)
        self.count, self.columns = X.shape
        self.any_far = side.any_far and by_products(formula)
        self.slice = 16 if self.columns <= 16 else 32
        self.scaled = self.exact = _padded(side.scaled, self.slice)
        self.terms = _padded(side.terms[:, None], 1)
        if self.any_far or not by_products(formula):
            powers, _ = _exact_factors(formula, self.columns)
            # A tile reads a column at a time, so each lies in one run of memory.
            self.exact = _padded(X * place(powers, X), 1).T.contiguous()

    def arguments(self) -> tuple[Tensor, Tensor, Tensor, int]:
        return self.scaled, self.exact, self.terms, len(self.scaled)


def fused_projector(
    formula: Formula, basis: PackedRows, weights: Tensor, tile_width: int
) -> Callable[[PackedRows], Tensor]:
    """The function from packed rows to k(rows, basis) @ weights, in float64."""
    from .kernel import OPTIONS, project

    width = weights.shape[1]
    group = int(np.clip(1 << (width - 1).bit_length(), LEAST_GROUP, LARGEST_GROUP))
    # The rows that pad the basis meet zeros here, and so add nothing.
    vectors = _padded(weights if width else weights.new_zeros((basis.count, 1)), group)
    rests = place(_exact_factors(formula, basis.columns)[1].astype(FLOAT32), vectors)
    far = min(formula.far(FLOAT32), float(np.finfo(FLOAT32).max))
    numbers = formula.constant, formula.degree, tanh(formula.offset), far
    powered = formula.link in (Link.POWER, Link.POWER_STEP, Link.MATERN)
    constants = {
        "METRIC": formula.metric.value,
        "LINK": formula.link.value,
        "OFFSET": bool(formula.offset),
        "DEGREE": int(formula.degree) if powered else 1,
        "PRODUCTS": by_products(formula),
        "WIDE": basis.columns > basis.slice,
        "SLICE": basis.slice,
        "HEIGHT": HEIGHT,
        "WIDTH": tile_width,
        "GROUP": group,
    }

    def product(rows: PackedRows) -> Tensor:
        down, across = len(rows.scaled) // HEIGHT, vectors.shape[1] // group
        # With few new rows, parts of the basis keep the card busy.
        tiles = _blocks(basis.count, tile_width)
        share = max(LEAST_TILES, _blocks(tiles * down * across, PROGRAMS))
        span = tile_width * min(share, tiles)
        parts = _blocks(basis.count, span)
        shape = parts, len(rows.scaled), vectors.shape[1]
        out = vectors.new_empty(shape, dtype=torch.float64)
        with torch.cuda.device(out.device):
            project[down, across, parts](
                *rows.arguments(), *basis.arguments(), rests, vectors, out,
                basis.count, span, basis.columns, *map(float, numbers),
                ANY_FAR=rows.any_far and basis.any_far, **constants, **OPTIONS,
            )  # fmt: skip
        return out.sum(0)[: rows.count, :width]

    return product
