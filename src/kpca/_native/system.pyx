"""What the CPU and the OpenMP runtime offer. Built for the baseline only."""

cdef extern from "system.h":
    int OPENMP_VERSION
    bint has_avx2()
    bint has_avx512()
    int omp_get_max_threads()
    int omp_get_num_procs()
    int release_workers()


def instruction_sets():
    """The builds that this CPU can run, slowest first."""
    return ["baseline"] + ["avx2"] * has_avx2() + ["avx512"] * has_avx512()


def openmp_version():
    """The date of the OpenMP standard as yyyymm, or 0 in a build without it."""
    return OPENMP_VERSION


def max_threads():
    """OpenMP's limit, which OMP_NUM_THREADS and threadpoolctl set."""
    return omp_get_max_threads()


def processors():
    """The number of processors in the affinity mask."""
    return omp_get_num_procs()


def stop_workers():
    """End the calling thread's OpenMP workers. They restart when needed."""
    release_workers()
