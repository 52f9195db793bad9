from libc.stdint cimport int32_t


cdef extern from "simd.h" nogil:
    # Declared as scalars so that Cython accepts arithmetic on them.
    ctypedef double real
    ctypedef double vec
    ctypedef int words

    enum:
        LANES
        REGISTERS
        MANTISSA
        HAS_TABLES
        WORDS
        HAS_PAIR_PRODUCTS

    vec load(const real* p)
    void store(real* p, vec v)
    vec splat(real x)
    vec vabs(vec v)
    vec vsqrt(vec v)
    vec vmin(vec a, vec b)
    vec vmax(vec a, vec b)
    vec to_exponent(vec v)
    vec add_exponent(vec to, vec v)
    vec look_up(const real* table, vec index)
    vec times_power(vec v, vec exponent)
    vec if_less(vec a, vec b, vec yes, vec no)
    vec interleave(vec a, vec b, int k)
    vec add_adjacent(vec a, vec b)
    vec load_register(const real* p)
    vec zip_halves "zip"(vec v)
    vec unzip(vec v)
    vec splat_half(const real* p)
    vec splat_pair(const real* p)
    void add_to_doubles(double* p, vec v)
    words load_words(const int32_t* p)
    void store_words(int32_t* p, words v)
    words splat_word(int32_t x)
    words add_pair_products(words total, words a, words b)
    words fuse_pair_products(words total, words a, words b)
    bint has_fused_pair_products()
    void prefetch(const real* p)
    unsigned flush_denormals()
    void restore_denormals(unsigned state)
