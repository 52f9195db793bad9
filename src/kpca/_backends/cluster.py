"""The kernel matrix as an operator whose products are shared among Dask's workers.

The solver runs in the client, and only its passes go out. Every worker holds all the
rows, and each of its threads takes an equal run of the triangle's tiles. Rows and
vectors travel as the arguments of tasks, so the scheduler can redo whatever a lost
worker held.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import dask
import numpy as np
from dask.base import get_scheduler

from .._data.arrays import Array, Rows
from .._data.chunks import Chunks
from .._data.dask import Task, tree_sum
from .._kernels.formula import Formula
from .._linalg.operator import Operator
from .._linalg.request import Request
from .._runtime.memory import TooLargeError, format_bytes
from .._runtime.threads import Job, allowed_threads
from .evaluator import Evaluator
from .tiles import TileEvaluator
from .triangle import Triangle

type Client = Any  # Only a user who has one need import `distributed`.

# Dask starts to spill at this share of a worker's limit, and soon after pauses it.
USABLE = 0.6
# Stored tiles may take this share of what is left. A fit may have two operators.
TILE_SHARE = 0.4
# A worker holds an entry as given, in transit, and packed in float64 and float32.
DENSE_BYTES, SPARSE_BYTES = 28, 56
# Each of its threads holds a few float64 blocks of vectors.
BLOCK_BYTES = 32


def gathered_rows(
    chunks: Chunks, request: Request
) -> tuple[Rows, Array | None, Callable[[Evaluator], Operator] | None]:
    """Load the rows and their weights, and return the factory of their operators.

    The rows are refused unread, if the client or a worker could not hold them beside
    the components. Without a cluster, the fit's own threads share the passes.
    """
    size, entries = chunks.shape[0], chunks.stored_entries()
    # With no number of components, the client decomposes the whole matrix itself.
    count = 0 if request.n_components is None else request.first_count(size)
    job = f"An exact fit of {size:,} rows"
    client = getattr(get_scheduler(), "__self__", None)
    room = inf
    if client is not None:
        held = entries * (SPARSE_BYTES if chunks.is_sparse else DENSE_BYTES)
        for threads, limit in client.run(_resources, on_error="ignore").values():
            needed = held + threads * BLOCK_BYTES * size * (count + 8)
            room = min(room, TILE_SHARE * (USABLE * limit - needed))
            if room < 0:
                raise TooLargeError(
                    f"{job} needs {format_bytes(needed)} on every Dask worker, since "
                    f"each holds all the rows, but a worker can use only "
                    f'{format_bytes(USABLE * limit)}. Use method="nystrom", or raise '
                    "the workers' memory_limit."
                )
    entry = chunks.dtype.itemsize + 4 * chunks.is_sparse
    request.budget.require(2 * entry * entries, f"{job}, loaded on the client,")
    create_operator = None if client is None else partial(_operator, client, room)
    return *chunks.gather(), create_operator


def _resources(dask_worker: Any) -> tuple[int, float]:
    return dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit or inf


def _operator(client: Client, room: float, evaluator: Evaluator) -> Operator:
    if not isinstance(evaluator, TileEvaluator):
        return evaluator.operator()
    return SharedTriangle(evaluator, client, room)


class SharedTriangle(Operator):
    """A `Triangle` on a cluster. Each worker may store `room` bytes of tiles."""

    def __init__(self, tiles: TileEvaluator, client: Client, room: float) -> None:
        self.local, self.size, self.dtype = tiles.operator(), tiles.size, tiles.dtype
        self.tiles, self.client, self.room = tiles, client, room
        self.entry_cost, self.reserved = tiles.cost, 0.0
        self.basis: Task | None = None
        self.threads: dict[str | None, int] = {}
        self.parts: dict[str | None, Task] = {}

    def _send(self, value: object) -> Task:
        # Dask would advise scattering, but scattered data is lost with its worker.
        with dask.config.set(
            {"distributed.admin.large-graph-warning-threshold": 2**62}
        ):
            return self.client.submit(partial(_same, value), pure=False)

    def _submit(self, worker: str | None, *call: object) -> Task:
        """Run a call on `worker`, or on any other if that one is lost."""
        place = {"workers": [worker], "allow_other_workers": True} if worker else {}
        return self.client.submit(*call, pure=False, **place)

    def _divide(self, threads: dict[str | None, int]) -> None:
        """Give each worker one run of tiles for each of its threads."""
        if self.basis is None:
            self.basis = self._send((self.tiles.formula, self.tiles.basis, self.dtype))
        count, self.threads, self.parts = sum(threads.values()), threads, {}
        for worker, own in threads.items():
            room = min(self.room / own, self.reserved / count)
            self.parts[worker] = self._submit(
                worker, _Part, self.basis, count, worker, room
            )

    def __matmul__(self, vectors: Array) -> Array:
        # With no worker at the moment, the task waits for one, and makes it start.
        threads = dict(sorted(self.client.nthreads().items())) or {None: 1}
        if threads != self.threads:
            self._divide(threads)
        block = self._send(vectors)
        homes = [worker for worker, own in threads.items() for _ in range(own)]
        return tree_sum(
            [
                self._submit(worker, _Part.multiply, self.parts[worker], index, block)
                for index, worker in enumerate(homes)
            ]
        )

    def dense(self) -> Array:
        return self.local.dense()

    def trace(self) -> float:
        return self.local.trace()

    def diagonal(self) -> Array:
        return self.local.diagonal()

    def working_memory(self, width: int) -> float:
        return self.local.working_memory(width)

    def optional_memory(self) -> float:
        # Each run rounds its tiles up, which this margin covers.
        return 1.05 * self.local.optional_memory()

    def estimate_seconds(self, pass_count: float, width: int) -> float:
        speedup = max(1, sum(self.client.nthreads().values())) / allowed_threads()
        return self.local.estimate_seconds(pass_count, width) / speedup

    def reserve(self, size: float) -> None:
        if size != self.reserved:
            self.reserved, self.threads, self.parts = size, {}, {}


def _same[Value](value: Value) -> Value:
    return value


class _Part:
    """One worker's runs of tiles, out of `count`. Each may store `room` bytes."""

    def __init__(
        self,
        basis: tuple[Formula, Rows, np.dtype],
        count: int,
        home: str | None,
        room: float,
    ) -> None:
        self.basis, self.count, self.home, self.room = basis, count, home, room
        self.runs: dict[int, Triangle] = {}
        with Job(1):
            self.tiles = TileEvaluator(*basis)

    def __reduce__(self) -> tuple[object, ...]:
        """Packed rows suit one CPU, and tiles cost less to compute than to move."""
        return _Part, (self.basis, self.count, self.home, self.room)

    def multiply(self, index: int, vectors: Array) -> Array:
        from distributed import get_worker

        with Job(1), np.errstate(all="ignore"):
            if (run := self.runs.get(index)) is None:
                run = Triangle(self.tiles, (index, self.count))
                # A worker that stands in for a lost one has no room for its tiles too.
                run.reserve(self.room if get_worker().address == self.home else 0)
                self.runs[index] = run
            return run @ vectors
