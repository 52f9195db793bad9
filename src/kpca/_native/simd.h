/* SIMD primitives. The compiler's target flags set the vector width, and
 * KPCA_BITS (32 or 64) the precision. All logic lives in the Cython files. */
#include <stdint.h>
#include <string.h>

#if KPCA_BITS == 32
typedef float real;
typedef uint32_t word;
#define MANTISSA 23
#define X86_NAME(prefix, op) prefix##op##_ps
#else
typedef double real;
typedef uint64_t word;
#define MANTISSA 52
#define X86_NAME(prefix, op) prefix##op##_pd
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(op) X86_NAME(_mm512_, op)
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(op) X86_NAME(_mm256_, op)
#elif defined(__SSE2__)
#define VECTOR_BYTES 16
#define X86(op) X86_NAME(_mm_, op)
#else
#define VECTOR_BYTES 16
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif

enum { LANES = VECTOR_BYTES * 8 / KPCA_BITS };

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef word bits __attribute__((vector_size(VECTOR_BYTES)));
typedef double doubles __attribute__((vector_size(LANES * 8)));

/* The micro-kernel keeps its sums in registers only if it is inlined into
 * callers that pass constant sizes, so `cdef inline` has to be binding. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#define PRIMITIVE static CYTHON_INLINE

PRIMITIVE vec load(const real *p) { vec v; memcpy(&v, p, sizeof v); return v; }
PRIMITIVE void store(real *p, vec v) { memcpy(p, &v, sizeof v); }
PRIMITIVE vec splat(real x) { return x - (vec){0}; }
PRIMITIVE vec vabs(vec v) { return (vec)((bits)v & ~(bits)splat(-0.0)); }
PRIMITIVE void prefetch(const real *p) { __builtin_prefetch(p, 0, 2); }

/* Move the lowest bits of each lane into its exponent field. */
PRIMITIVE vec to_exponent(vec v) { return (vec)((bits)v << MANTISSA); }

/* The reverse, for a positive v: add its exponent field to the lowest bits of `to`. */
PRIMITIVE vec add_exponent(vec to, vec v) { return (vec)((bits)to + ((bits)v >> MANTISSA)); }

/* a < b ? yes : no, in each lane. */
PRIMITIVE vec if_less(vec a, vec b, vec yes, vec no) {
    bits less = (bits)(a < b);
    return (vec)((less & (bits)yes) | (~less & (bits)no));
}

PRIMITIVE void add_to_doubles(double *p, vec v) {
    doubles sum;
    memcpy(&sum, p, sizeof sum);
    sum += __builtin_convertvector(v, doubles);
    memcpy(p, &sum, sizeof sum);
}

/* a[k], b[k], a[k + 1], b[k + 1], ... for a constant k. This is one shuffle. */
PRIMITIVE vec interleave(vec a, vec b, int k) {
#ifdef __clang__
    vec v;
    for (int i = 0; i < LANES; i++) v[i] = (i % 2 ? b : a)[k + i / 2];
    return v;
#else
    bits places;
    for (int i = 0; i < LANES; i++) places[i] = k + i / 2 + i % 2 * LANES;
    return __builtin_shuffle(a, b, places);
#endif
}

/* a[0] + a[1], a[2] + a[3], ..., b[0] + b[1], b[2] + b[3], ... */
PRIMITIVE vec add_adjacent(vec a, vec b) {
#ifdef __clang__
    vec even, odd;
    for (int i = 0; i < LANES; i++) {
        even[i] = (2 * i < LANES ? a : b)[2 * i % LANES];
        odd[i] = (2 * i < LANES ? a : b)[2 * i % LANES + 1];
    }
    return even + odd;
#else
    bits even;
    for (int i = 0; i < LANES; i++) even[i] = 2 * i;
    return __builtin_shuffle(a, b, even) + __builtin_shuffle(a, b, even + 1);
#endif
}

/* `load`, which x86 compilers cannot repeat inside each multiply-add that uses it. */
PRIMITIVE vec load_register(const real *p) {
    vec v = load(p);
#ifdef X86
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* For half a vector of columns, where a vector holds 16 numbers. zip interleaves
 * the two halves of a vector, and unzip undoes that. */
#if VECTOR_BYTES == 64 && KPCA_BITS == 32
#include <immintrin.h>
#define PERMUTE(v, ...) _mm512_permutexvar_ps((__m512i)(bits){__VA_ARGS__}, v)
PRIMITIVE vec zip(vec v) { return PERMUTE(v, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15); }
PRIMITIVE vec unzip(vec v) { return PERMUTE(v, 0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15); }
PRIMITIVE vec splat_half(const real *p) { return _mm512_broadcast_f32x8(_mm256_loadu_ps(p)); }
PRIMITIVE vec splat_pair(const real *p) {
    double pair;
    memcpy(&pair, p, sizeof pair);
    return (vec)_mm512_set1_pd(pair);
}
#else /* never called */
#define zip(v) (v)
#define unzip(v) (v)
#define splat_half(p) load(p)
#define splat_pair(p) load(p)
#endif

/* look_up gives table[i] for the lowest four bits i of each lane, and times_power
 * gives v * 2^floor(n). Only AVX-512 has one instruction for each. */
#if VECTOR_BYTES == 64
#include <immintrin.h>
#define HAS_TABLES 1
PRIMITIVE vec times_power(vec v, vec n) { return X86(scalef)(v, n); }
#if KPCA_BITS == 32
PRIMITIVE vec look_up(const real *table, vec i) { return X86(permutexvar)((__m512i)i, load(table)); }
#else
PRIMITIVE vec look_up(const real *table, vec i) {
    return X86(permutex2var)(load(table), (__m512i)i, load(table + LANES));
}
#endif
#else /* never called */
#define HAS_TABLES 0
#define times_power(v, n) (v)
#define look_up(table, i) (i)
#endif

/* Words of 32 bits, each holding a pair of 16-bit integers or a sum of their products.
 * Only x86 has the one instruction that makes them faster than floats. */
enum { WORDS = VECTOR_BYTES / 4 };
typedef int32_t words __attribute__((vector_size(VECTOR_BYTES)));
PRIMITIVE words load_words(const int32_t *p) { words v; memcpy(&v, p, sizeof v); return v; }
PRIMITIVE void store_words(int32_t *p, words v) { memcpy(p, &v, sizeof v); }
PRIMITIVE words splat_word(int32_t x) { return x + (words){0}; }
#ifdef X86
#include <immintrin.h>
#define HAS_PAIR_PRODUCTS 1
#if VECTOR_BYTES == 64
#define pair_products(a, b) _mm512_madd_epi16((__m512i)(a), (__m512i)(b))
#elif VECTOR_BYTES == 32
#define pair_products(a, b) _mm256_madd_epi16((__m256i)(a), (__m256i)(b))
#else
#define pair_products(a, b) _mm_madd_epi16((__m128i)(a), (__m128i)(b))
#endif
PRIMITIVE words add_pair_products(words sum, words a, words b) {
    sum += (words)pair_products(a, b);
    __asm__("" : "+v"(sum)); /* Without this, GCC defers the sums and spills them. */
    return sum;
}
#else /* never called */
#define HAS_PAIR_PRODUCTS 0
#define add_pair_products(sum, a, b) (sum)
#endif

/* Most processors with AVX-512 can do the same in one instruction. Assembly spares us
 * a further build for those that cannot. */
#if VECTOR_BYTES == 64
#define has_fused_pair_products() __builtin_cpu_supports("avx512vnni")
PRIMITIVE words fuse_pair_products(words sum, words a, words b) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
#define has_fused_pair_products() 0
#define fuse_pair_products add_pair_products
#endif

/* vmin and vmax return b where either argument is NaN. flush_denormals acts on
 * the calling thread and returns the state for restore_denormals. */
#ifdef X86
#include <immintrin.h>
PRIMITIVE vec vmin(vec a, vec b) { return X86(min)(a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return X86(max)(a, b); }
PRIMITIVE vec vsqrt(vec v) { return X86(sqrt)(v); }
PRIMITIVE void restore_denormals(unsigned state) { _mm_setcsr(state); }
PRIMITIVE unsigned flush_denormals(void) {
    unsigned state = _mm_getcsr();
    _mm_setcsr(state | 0x8040);
    return state;
}
#else /* Arm handles denormals at full speed. */
PRIMITIVE vec vmin(vec a, vec b) { return if_less(a, b, a, b); }
PRIMITIVE vec vmax(vec a, vec b) { return if_less(b, a, a, b); }
PRIMITIVE vec vsqrt(vec v) {
    for (int i = 0; i < LANES; i++) v[i] = __builtin_sqrt(v[i]);
    return v;
}
PRIMITIVE void restore_denormals(unsigned state) { (void)state; }
PRIMITIVE unsigned flush_denormals(void) { return 0; }
#endif
