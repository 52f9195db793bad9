"""Print benchmark tables, checking the answers on the way.

Usage: python bench/run.py [table ...]    (default: main_job; "all" leaves out gpu)
"""

import inspect
import os
import sys

# These slow the peer's BLAS. Set KPCA_BENCH_KEEP_BLAS=1 to force a BLAS on purpose.
if "KPCA_BENCH_KEEP_BLAS" not in os.environ:
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)

import cluster
import compilers
import detector
import draw
import exact
import export
import features
import gpu
import impute
import kernels
import large
import passes
import shapes

TABLES = {
    table.__name__: table
    for table in (
        exact.main_job,
        exact.headline,
        passes.release_headline,
        passes.few_columns,
        passes.few_passes,
        passes.no_slower,
        passes.serial_fraction,
        passes.scaling,
        exact.all_components,
        exact.kernels,
        kernels.more_kernels,
        kernels.pixels,
        kernels.weights,
        shapes.small_fits,
        shapes.linear_fits,
        draw.random_shapes,
        exact.hardware,
        compilers.compilers,
        exact.solvers,
        passes.solver_costs,
        features.calls,
        features.serving,
        impute.preimages,
        impute.imputing,
        detector.detector,
        export.onnx,
        large.approximate,
        large.streams,
        large.wide_rows,
        large.weighted,
        large.compression,
        large.scale,
        cluster.dask,
        cluster.dask_exact,
        gpu.gpu,
    )
}

if __name__ == "__main__":
    names = sys.argv[1:] or ["main_job"]
    if names == ["all"]:
        names = [name for name in TABLES if name != "gpu"]
    if not set(names) <= set(TABLES):
        sys.exit(f"{__doc__}\nTables: {', '.join(TABLES)}")
    for name in names:
        print(f"\n### {name}\n\n{inspect.getdoc(TABLES[name])}\n")
        print("| job | kpca | peer | ratio | target | note |\n" + "| --- " * 6 + "|")
        for row in TABLES[name]():
            print(row, flush=True)
