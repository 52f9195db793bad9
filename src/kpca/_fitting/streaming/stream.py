"""An approximate fit in progress: fed all at once, in batches, or from Dask."""

import sys
from dataclasses import dataclass, replace

import numpy as np

from ..._backends.choice import kernel_evaluator
from ..._data.arrays import Rows, host, place, stack_rows
from ..._data.validation import floats
from ..._data.weights import require_weight
from ..._linalg.request import Request
from ..._model.members import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    Members,
    State,
    name_members,
    prefixed,
    row_members,
)
from ..._runtime.memory import Budget
from ..._runtime.threads import Job
from ..features.interface import Plan
from ..features.methods import METHODS
from ..fit import Fit, working
from .sizes import Sizes
from .sketch import Sketch
from .solve import Shown, solve_sketch
from .source import Batch, Source

JOINED_ROWS = 256  # Larger batches are few enough to be held apart.


@dataclass(frozen=True)
class Goal:
    """What to make of the sums, as the parameters stood at the latest batch."""

    request: Request
    alpha: float | None  # This is the learned inverse's ridge, if one is wanted.
    job: Job

    def members(self) -> State:
        request = {
            "n_components": self.request.n_components,
            "eigen_solver": self.request.eigen_solver,
            "tol": self.request.tol,
            "max_iter": self.request.max_iter,
            "remove_zero_eig": self.request.remove_zero_eig,
            "budget": self.request.budget.requested,
        }
        job = {"n_jobs": self.job.n_jobs, "verbose": self.job.verbose}
        return {"request": request, "alpha": self.alpha, "job": job}

    @classmethod
    def restore(cls, members: Members) -> Goal:
        request, job = members.take_object("request"), members.take_object("job")
        return cls(
            Request(
                n_components=request["n_components"],
                eigen_solver=request["eigen_solver"],
                tol=request["tol"],
                max_iter=request["max_iter"],
                remove_zero_eig=request["remove_zero_eig"],
                budget=Budget(request["budget"]),
            ),
            members.optional("alpha", DOUBLE + INTEGER),
            Job(job["n_jobs"], job["verbose"]),
        )


@dataclass(frozen=True)
class Stream:
    """Rows are held back until there are enough to choose a basis or to check it by."""

    plan: Plan
    n_features: int
    names: tuple[str, ...] | None
    settings: dict[str, object]  # These parameters must stay as they are.
    goal: Goal
    sketch: Sketch | None = None  # It holds all rows but those held back.
    held: tuple[Batch, ...] = ()  # These are checked copies, in main memory.
    shown: Shown | None = None
    is_in_progress: bool = True  # False after `fitted`, until another batch arrives.

    def fitted(self, batch: Batch) -> tuple[Stream, Fit]:
        """Take the whole of the data, and solve at once."""
        require_weight(batch.weight)
        request = self.goal.request
        with working(self.goal.job, self.plan.kernel):
            sketch = Sketch.of(self.plan, Source((batch,)), request)
            rows = sketch.survey.uniform.rows
            sizes = Sizes.of(self.plan, rows, batch.size, request.budget)
            fit = self._solve(sketch, sizes)
        # replace() leaves the cached matrices behind, since most fits never go on.
        features, plan = replace(sketch.features), self.plan
        if not features.has_landmarks:
            # A pickle holds no sample, which a later change of gamma would need.
            kernel = replace(features.kernel, gamma_rule=None)
            features = replace(features, kernel=kernel)
            plan = replace(plan, kernel=kernel)
        sketch = replace(sketch, features=features)
        return replace(self, plan=plan, sketch=sketch, is_in_progress=False), fit

    @property
    def known_component_count(self) -> int | None:
        """The number of components, unless it depends on the eigenvalues."""
        request = self.goal.request
        if not isinstance(request.n_components, int) or request.remove_zero_eig:
            return None
        row_count = self._absorbed + sum(batch.size for batch in self.held)
        return min(request.n_components, row_count)

    def extended(self, batch: Batch, solved: Fit | None = None) -> Stream:
        """Take the next batch. `solved` is the result so far, if there is one."""
        with working(self.goal.job, self.plan.kernel):
            stream = self._taking(batch)
            if solved is not None and solved.was_read:
                stream = replace(stream, shown=Shown.of(solved))
        return stream if stream is self else replace(stream, is_in_progress=True)

    def solved(self) -> tuple[Stream, Fit]:
        """Also give the stream to go on with, so that the next read repeats no work."""
        request = self.goal.request
        if self.sketch is None:
            require_weight(sum(batch.weight for batch in self.held))
        with working(self.goal.job, self.plan.kernel):
            sketch = self._absorbing()
            sizes = self._sizes(sketch.survey.uniform.rows, sketch.survey.count)
            begun = self.sketch is not None
            fit = self._solve(
                sketch.settled(request, sizes) if begun else sketch, sizes
            )
        # A basis from so few rows would not last.
        if not begun and sketch.survey.count < max(sizes.check, 2 * sizes.basis):
            return self, fit
        return replace(self, sketch=sketch, held=()), fit

    def _solve(self, sketch: Sketch, sizes: Sizes) -> Fit:
        request = self.goal.request
        fit = solve_sketch(sketch, request, sizes, self.shown)
        return fit.finished(self.names, self.goal.alpha, request.budget)

    def _sizes(self, rows: Rows, count: int) -> Sizes:
        return Sizes.of(self.plan, rows, count, self.goal.request.budget, stream=True)

    @property
    def _absorbed(self) -> int:
        return 0 if self.sketch is None else self.sketch.survey.count

    def _taking(self, batch: Batch) -> Stream:
        waiting = sum(part.size for part in self.held)
        if batch.weight == 0 and not batch.is_lazy:
            floats(batch.rows, self._absorbed + waiting)
            return self
        if not batch.is_lazy:
            count = self._absorbed + waiting + batch.size
            # To ask how much memory is free would take longer than to hold the rows.
            budget = Budget(self.goal.request.budget.requested or sys.maxsize)
            sizes = Sizes.of(self.plan, batch.rows, count, budget, stream=True)
            due = sizes.window if self.sketch else sizes.pool
            if waiting + batch.size < due:
                batch = self._checked_copy(batch, self._absorbed + waiting)
                return replace(self, held=_appended(self.held, batch))
        elif batch.weight == 0:
            return self
        return replace(self, sketch=self._absorbing(batch), held=())

    def _checked_copy(self, batch: Batch, first_row: int) -> Batch:
        """Refuse now what would spoil the stream later."""
        rows = floats(host(batch.rows), first_row).copy()
        kernel = (
            self.plan.kernel if self.sketch is None else self.sketch.features.kernel
        )
        if kernel.needs_non_negative:
            kernel.formula.require_domain(rows)
        unknown = self.sketch is None and kernel.gamma_rule is not None
        if not (kernel.is_stationary or unknown):
            kernel.require_finite(
                kernel_evaluator(kernel, rows[:1]).diagonal(rows) ** 2
            )
        return Batch(rows, batch.weights)

    def _absorbing(self, *last: Batch) -> Sketch:
        """Give the sketch with the rows held back, and any `last` batch, added."""
        batches = last
        if self.held:
            rows, weights = _joined(self.held)
            if last and not last[0].is_lazy:
                rows = place(rows, last[0].rows)
            batches = Batch(rows, weights), *last
        source, request = Source(batches, self._absorbed), self.goal.request
        if self.sketch is None:
            return Sketch.of(self.plan, source, request, stream=True)
        if not batches:
            return self.sketch
        sizes = self._sizes(
            self.sketch.survey.uniform.rows, self._absorbed + source.size
        )
        return self.sketch.extended(self.plan, source, request, sizes)

    def members(self) -> State:
        held = _joined(self.held) if self.held else Batch(None, None)
        return {
            "n_features": self.n_features,
            **prefixed("plan", self.plan.members()),
            **name_members(self.names),
            "settings": self.settings,
            "in_progress": self.is_in_progress,
            **prefixed("goal", self.goal.members()),
            **prefixed("sketch", self.sketch.members() if self.sketch else {}),
            **row_members("held_rows", held.rows),
            "held_weights": held.weights,
            **prefixed("shown", self.shown.members() if self.shown else {}),
        }

    @classmethod
    def restore(cls, members: Members) -> Stream:
        width = members.take("n_features", INTEGER)
        plan = Plan.restore(members.nested("plan"), width, tuple(METHODS))
        sketch, shown = members.nested("sketch"), members.nested("shown")
        held: tuple[Batch, ...] = ()
        if (rows := members.rows("held_rows", None, width)) is not None:
            held = (
                Batch(rows, members.optional("held_weights", DOUBLE, rows.shape[0])),
            )
        stream = cls(
            plan,
            width,
            members.names(width),
            members.take_object("settings"),
            Goal.restore(members.nested("goal")),
            Sketch.restore(sketch, plan.method, width) if sketch else None,
            held,
            Shown.restore(shown, width) if shown else None,
            members.take("in_progress", BOOLEAN),
        )
        members.finish()
        return stream


def _appended(held: tuple[Batch, ...], batch: Batch) -> tuple[Batch, ...]:
    """Join batches of like size, so that they are few and rows are seldom copied."""
    while held and held[-1].size <= batch.size < JOINED_ROWS:
        held, batch = held[:-1], _joined((held[-1], batch))
    return *held, batch


def _joined(batches: tuple[Batch, ...]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    rows = stack_rows([batch.rows for batch in batches])
    if all(batch.weights is None for batch in batches):
        return Batch(rows, None)
    weights = [np.ones(b.size) if b.weights is None else b.weights for b in batches]
    return Batch(rows, np.concatenate(weights))
