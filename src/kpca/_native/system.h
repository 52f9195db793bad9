/* System primitives: what the CPU can run, and OpenMP and ASan if the build has them. */
#if defined(__x86_64__)
#define has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define has_avx512()                                                            \
    (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && \
     __builtin_cpu_supports("avx512bw"))
#ifdef _MSC_VER /* clang-cl does not link these builtins' library by itself. */
#pragma comment(lib, "clang_rt.builtins-x86_64.lib")
#endif
#else
#define has_avx2() 0
#define has_avx512() 0
#endif

#ifdef _OPENMP
#include <omp.h>
#define OPENMP_VERSION _OPENMP
#define release_workers() omp_pause_resource_all(omp_pause_soft)
#else
#define OPENMP_VERSION 0
#define omp_get_max_threads() 1
#define omp_get_num_procs() 1
#define release_workers() 0
#endif

/* Marks a buffer's alignment slack, which would otherwise hide small overruns. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define forbid(start, size) ASAN_POISON_MEMORY_REGION(start, size)
#else
#define forbid(start, size) ((void)0)
#endif
