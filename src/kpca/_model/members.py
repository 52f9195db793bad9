"""Fitted state as named arrays and numbers: what model files and pickles both hold.

Each record lists its own `members`, and has a `restore` that takes them back from
`Members`. Native code trusts those records, so nothing is believed until it is checked.
Every key is a string literal, so that renaming a field does not change the format.
"""

import json
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from .._data.arrays import Rows, is_sparse
from .._kernels.dot import Polynomial, Sigmoid
from .._kernels.names import KERNELS

VERSION = 3

# Values are arrays, numbers or text. None stands for a member that is left out. Only a
# pickle may also hold a user's own objects, such as a callable kernel.
type State = dict[str, object]

# The dtypes that a member may have, without their byte order or a text's length.
DOUBLE = ("f8",)
FLOAT = ("f4", "f8")
INTEGER = ("i4", "i8")
BOOLEAN = ("b1",)
TEXT = ("S", "U")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def prefixed(prefix: str, state: State) -> State:
    """Name a nested record's members, as `Members.nested` expects them."""
    return {f"{prefix}_{name}": value for name, value in state.items()}


def versioned(state: State) -> State:
    """Make a whole state ready to be stored. `Members.of` reads it."""
    present = {name: value for name, value in state.items() if value is not None}
    return {"kpca_version": VERSION, "member_count": len(present) + 2} | present


def row_members(name: str, rows: Rows | None) -> State:
    if not is_sparse(rows):
        return {name: rows}
    parts = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr}
    return prefixed(name, dict(parts))


def name_members(names: tuple[str, ...] | None) -> State:
    return {"feature_names": names and json.dumps(names)}


class Members(dict[str, Any]):
    """The members of a file or pickle that are yet to be checked."""

    @classmethod
    def of(cls, state: Mapping[str, object]) -> Self:
        """Open a `versioned` state of this or any earlier version."""
        members = cls(state)
        version = members.take("kpca_version", INTEGER)
        require(
            version <= VERSION,
            f"it is in a newer format, version {version}. Upgrade kpca",
        )
        require(version > 0, "its version is unknown")
        # Zip has no checksum of its directory, where damage can hide a member.
        count = members.take("member_count", INTEGER)
        require(count == len(state), "member_count is wrong")
        if version == 1:
            members.upgrade_version_1()
        if version <= 2:
            members.upgrade_version_2()
        return members

    def upgrade_version_1(self) -> None:
        """Version 1 gave every kernel all parameters, and the inverse a whole model."""
        for prefix in "", "inverse_":
            if (name := self.get(f"{prefix}kernel")) is not None:
                kernel_class = KERNELS.get(_text(np.asarray(name).item()))
                if kernel_class is not Polynomial:
                    self.pop(f"{prefix}degree", None)
                if kernel_class not in (Polynomial, Sigmoid):
                    self.pop(f"{prefix}coef0", None)
        for name in (
            *("method", "mean_weights", "mean_norm", "eigenvalues"),
            *("trace", "n_samples", "n_features", "sparse"),
        ):
            self.pop(f"inverse_{name}", None)
        for name in self.keys() & {"location", "scale", "limit"}:
            self[f"detector_{name}"] = self.pop(name)

    def upgrade_version_2(self) -> None:
        """Version 3 changed the state of streams, which only pickles hold."""
        if "stream_n_features" in self:
            self["stream_in_progress"] = True
        if "stream_sketch_doubt" in self:
            # That was the sampling variance of the transferred sums.
            doubt = self.take("stream_sketch_doubt", DOUBLE)
            missed = max(0, self["stream_sketch_missed"])
            for name in "stream_sketch_leading_error", "stream_sketch_overall_error":
                self[name] = (missed * doubt) ** 0.5
            # Its weights keep their scale.
            self["stream_sketch_survey_size_biased_mean_weight"] = 1.0

    def take(self, name: str, dtypes: tuple[str, ...], *shape: int | None) -> Any:
        """Remove a member, which is a Python scalar if it has no shape."""
        array = np.asarray(self.take_object(name))
        suits = array.dtype.isnative and array.dtype.str[1:].startswith(dtypes)
        require(suits, f"{name} has dtype {array.dtype}")
        fits = array.ndim == len(shape) and all(
            wanted in (None, n) for wanted, n in zip(shape, array.shape, strict=True)
        )
        require(fits, f"{name} has shape {array.shape}, not {shape}")
        finite = array.dtype.kind != "f" or np.isfinite(array).all()
        require(finite, f"{name} holds NaN or infinity")
        if shape:
            return array
        return _text(array.item()) if dtypes == TEXT else array.item()

    def take_object(self, name: str) -> Any:
        """Remove a member unchecked. This is for the user's own objects in a pickle."""
        require(name in self, f"{name} is missing")
        return self.pop(name)

    def optional(self, name: str, dtypes: tuple[str, ...], *shape: int | None) -> Any:
        return self.take(name, dtypes, *shape) if name in self else None

    def choice(self, name: str, *options: str) -> str:
        text: str = self.take(name, TEXT)
        require(text in options, f"{name} is {text[:40]!r}")
        return text

    def nested(self, prefix: str) -> Members:
        """Remove the members of a `prefixed` record. It is empty if there is none."""
        names = [name for name in self if name.startswith(f"{prefix}_")]
        return Members({name[len(prefix) + 1 :]: self.pop(name) for name in names})

    def finish(self) -> None:
        require(not self, f"it has unknown members, {list(self)[:5]}")

    def rows(self, name: str, count: int | None, width: int) -> Rows | None:
        """Remove what `row_members` wrote."""
        if getattr(self.get(name), "dtype", None) == np.dtype(object):
            return self.take(name, ("O",), count, width)  # Only a pickle holds these.
        if f"{name}_data" not in self:
            return self.optional(name, FLOAT, count, width)
        from scipy.sparse import csr_array

        data = self.take(f"{name}_data", FLOAT, None)
        indices = self.take(f"{name}_indices", INTEGER, len(data))
        starts = self.take(f"{name}_indptr", INTEGER, count and count + 1)
        # SciPy's check_format skips these if indptr ends in 0.
        rising = starts[0] == 0 and (starts[:-1] <= starts[1:]).all()
        require(rising and starts[-1] == len(data), f"{name}_indptr does not span")
        inside = (indices >= 0) & (indices < width)
        require(inside.all(), f"{name}_indices is out of range")
        rows = csr_array((data, indices, starts), shape=(len(starts) - 1, width))
        require(rows.has_canonical_format, f"{name}_indices does not rise in each row")
        return rows

    def required_rows(self, name: str, count: int | None, width: int) -> Rows:
        if (rows := self.rows(name, count, width)) is None:
            raise ValueError(f"{name} is missing")
        return rows

    def names(self, width: int) -> tuple[str, ...] | None:
        """Remove what `name_members` wrote."""
        if "feature_names" not in self:
            return None
        names = json.loads(self.take("feature_names", TEXT))
        texts = isinstance(names, list) and all(isinstance(n, str) for n in names)
        require(texts and len(names) == width, "feature_names must name each column")
        return tuple(names)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
