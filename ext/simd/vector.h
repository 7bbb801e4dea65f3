/* A vector of doubles as wide as the build's instruction set, and its primitives.
   Arithmetic uses the ordinary operators. Without GCC's vector extension a vector is one double. */
#ifndef MIXFRAME_VECTOR_H
#define MIXFRAME_VECTOR_H

#include <math.h>
#include <stdint.h>
#include <string.h>

#if !defined(__GNUC__)
#define LANES 1
#elif defined(__AVX512F__)
#define LANES 8
#elif defined(__AVX2__)
#define LANES 4
#else
#define LANES 2
#endif

/* The side of a square of accumulators that fits the registers, and the longest that its other side can be. */
#if defined(__AVX512F__) || defined(__aarch64__)
#define TILE 4
#define PANEL 6
#else
#define TILE 3
#define PANEL 3
#endif

#if LANES == 1
#define PRIMITIVE static inline
typedef double vec;
typedef uint64_t bits;
#define MASK(comparison) (-(bits)(comparison))
#else
#define PRIMITIVE static inline __attribute__((always_inline))
typedef double vec __attribute__((vector_size(8 * LANES), aligned(8)));
typedef uint64_t bits __attribute__((vector_size(8 * LANES), aligned(8)));
#define MASK(comparison) ((bits)(comparison))
/* Tiles stay in registers only if Cython's inline functions really are inlined. */
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

#if LANES > 2
#include <immintrin.h>
#endif

PRIMITIVE bits to_bits(vec x) { bits b; memcpy(&b, &x, sizeof b); return b; }
PRIMITIVE vec from_bits(bits b) { vec x; memcpy(&x, &b, sizeof x); return x; }
PRIMITIVE vec splat(double x) { vec zero = {0}; return x - zero; }

/* a > b ? yes : no, in each lane. */
PRIMITIVE vec if_greater(vec a, vec b, vec yes, vec no) {
#if LANES == 8
    return _mm512_mask_blend_pd(_mm512_cmp_pd_mask(a, b, _CMP_GT_OQ), no, yes);
#else
    bits mask = MASK(a > b);
    return from_bits((mask & to_bits(yes)) | (~mask & to_bits(no)));
#endif
}

/* vmax and vmin give b where either is NaN. */
PRIMITIVE vec vmax(vec a, vec b) {
#if LANES == 8
    return _mm512_max_pd(a, b);
#elif LANES == 4
    return _mm256_max_pd(a, b);
#else
    return if_greater(a, b, a, b);
#endif
}

PRIMITIVE vec vmin(vec a, vec b) {
#if LANES == 8
    return _mm512_min_pd(a, b);
#elif LANES == 4
    return _mm256_min_pd(a, b);
#else
    return if_greater(b, a, a, b);
#endif
}

PRIMITIVE double lane_sum(vec x) {
#if LANES == 8
    return _mm512_reduce_add_pd(x);
#elif LANES == 4
    return (x[0] + x[2]) + (x[1] + x[3]);
#elif LANES == 2
    return x[0] + x[1];
#else
    return x;
#endif
}

/* Turns LANES vectors, as the rows of a square, into its columns. Each round swaps corners of twice the last size. */
PRIMITIVE void transpose(vec *square) {
#define ROUND(size, LOW, HIGH)                                         \
    for (int pair = 0; pair < LANES / 2; pair++) {                     \
        int i = pair / size * 2 * size + pair % size;                  \
        vec a = square[i], b = square[i + size];                       \
        square[i] = LOW, square[i + size] = HIGH;                      \
    }
#if LANES == 8
    const __m512i low = {0, 1, 8, 9, 4, 5, 12, 13}, high = {2, 3, 10, 11, 6, 7, 14, 15};
    ROUND(1, _mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b))
    ROUND(2, _mm512_permutex2var_pd(a, low, b), _mm512_permutex2var_pd(a, high, b))
    ROUND(4, _mm512_shuffle_f64x2(a, b, 0x44), _mm512_shuffle_f64x2(a, b, 0xee))
#elif LANES == 4
    ROUND(1, _mm256_unpacklo_pd(a, b), _mm256_unpackhi_pd(a, b))
    ROUND(2, _mm256_permute2f128_pd(a, b, 0x20), _mm256_permute2f128_pd(a, b, 0x31))
#elif LANES == 2
    ROUND(1, ((vec){a[0], b[0]}), ((vec){a[1], b[1]}))
#endif
#undef ROUND
}

/* table[rows[lane] * stride + columns[lane]] in each lane. */
PRIMITIVE vec gather(const double *table, const Py_ssize_t *rows, Py_ssize_t stride, const Py_ssize_t *columns) {
#define AT(lane) table[rows[lane] * stride + columns[lane]]
#if LANES == 8
    return (vec){AT(0), AT(1), AT(2), AT(3), AT(4), AT(5), AT(6), AT(7)};
#elif LANES == 4
    return (vec){AT(0), AT(1), AT(2), AT(3)};
#elif LANES == 2
    return (vec){AT(0), AT(1)};
#else
    return AT(0);
#endif
#undef AT
}

/* Among BYTES labels, those that equal `old` and whose key is above a threshold become `fresh`. */
#if LANES == 1
#define BYTES 1
typedef uint8_t octets;
#define BYTE_MASK(comparison) (-(octets)(comparison))
#else
#define BYTES (8 * LANES)
typedef uint8_t octets __attribute__((vector_size(BYTES)));
#define BYTE_MASK(comparison) ((octets)(comparison))
#endif
PRIMITIVE void relabel(uint8_t *labels, const uint8_t *keys, uint8_t old, uint8_t threshold, uint8_t fresh) {
    octets x, y;
    memcpy(&x, labels, BYTES), memcpy(&y, keys, BYTES);
    x ^= BYTE_MASK(x == old) & BYTE_MASK(y > threshold) & (uint8_t)(old ^ fresh);
    memcpy(labels, &x, BYTES);
}

/* Stands in for a log-density that overflows, so that no score is NaN. */
#define LOWEST (-1e300)
/* The exponential of anything lower is nearly denormal, and is taken as zero. */
#define EXP_FLOOR (-700.0)
#define LN2 0.6931471805599453
/* Adding this rounds to a whole number and leaves it, biased as an exponent, in the low bits. */
#define ROUNDER (0x1.8p52 + 1023)

/* exp(x) for x from -708 to 709. */
PRIMITIVE vec vexp_bounded(vec x) {
#if LANES == 8
    /* Two registers hold the sixteenth roots of two, which leaves a short polynomial. */
    const vec lower = {0x1.0000000000000p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0, 0x1.2387a6e756238p+0,
                       0x1.306fe0a31b715p+0, 0x1.3dea64c123422p+0, 0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0};
    const vec upper = {0x1.6a09e667f3bcdp+0, 0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0, 0x1.9c49182a3f090p+0,
                       0x1.ae89f995ad3adp+0, 0x1.c199bdd85529cp+0, 0x1.d5818dcfba487p+0, 0x1.ea4afa2a490dap+0};
    vec rounded = x * (1 / LN2) + 0x1.8p48, power = rounded - 0x1.8p48, r = x - power * LN2, square = r * r;
    vec p = (r * (1.0 / 6) + 0.5) + square * ((r * (1.0 / 120) + 1.0 / 24) + square * (1.0 / 720));
    vec root = _mm512_permutex2var_pd(lower, (__m512i)rounded, upper);
    return _mm512_scalef_pd(root + root * (r + square * p), power);
#else
    vec rounded = x * (1 / LN2) + ROUNDER;
    vec r = x - (rounded - ROUNDER) * LN2;
    vec p = r * 2.761379555451986e-07 + 2.7625102005388108e-06;
    p = p * r + 2.4801536409064087e-05;
    p = p * r + 0.0001984120875699232;
    p = p * r + 0.0013888888905871347;
    p = p * r + 0.008333333353717156;
    p = p * r + 0.041666666666651364;
    p = p * r + 0.16666666666648303;
    p = p * r + 0.5;
    p = p * r + 1.0;
    p = p * r + 1.0;
    return p * from_bits(to_bits(rounded) << 52);
#endif
}

/* exp(x) for floor < x < 709, and zero from floor down, so that no denormal arises. */
PRIMITIVE vec vexp(vec x, double floor) {
    return if_greater(x, splat(floor), vexp_bounded(vmax(x, splat(floor))), splat(0));
}

/* log(x) for normal, positive, finite x. */
PRIMITIVE vec vlog(vec x) {
    /* x = m 2^e with m between sqrt(1/2) and sqrt(2); log m = 2 atanh(s). */
    bits biased = (to_bits(x) + (0x3ff0000000000000u - 0x3fe6a09e667f3bcdu)) >> 52;
    vec m = from_bits(to_bits(x) - ((biased - 1023) << 52));
    vec e = from_bits(biased | to_bits(splat(0x1.8p52))) - ROUNDER;
    vec s = (m - 1.0) / (m + 1.0), z = s * s;
    vec p = z * 0.14616449685043406 + 0.15331721600556042;
    p = p * z + 0.18182889125261723;
    p = p * z + 0.2222221113479508;
    p = p * z + 0.28571428625975487;
    p = p * z + 0.39999999999899505;
    p = p * z + 0.666666666666667;
    return e * LN2 + s * (p * z + 2.0);
}

/* Single precision: a vector of the same size with SINGLES lanes. It serves bounds, never answers,
   and unlike a vec it must be aligned. */
#if LANES == 1
#define SINGLES 1
typedef float fvec;
typedef int32_t fbits;
#define FMASK(comparison) (-(fbits)(comparison))
#define CONVERT(x, type) ((type)(x))
typedef float half;
#else
#define SINGLES (2 * LANES)
typedef float fvec __attribute__((vector_size(8 * LANES)));
typedef int32_t fbits __attribute__((vector_size(8 * LANES)));
#define FMASK(comparison) (comparison)
#define CONVERT __builtin_convertvector
typedef float half __attribute__((vector_size(4 * LANES), aligned(4)));
#endif

PRIMITIVE fbits to_fbits(fvec x) { fbits b; memcpy(&b, &x, sizeof b); return b; }
PRIMITIVE fvec from_fbits(fbits b) { fvec x; memcpy(&x, &b, sizeof x); return x; }
PRIMITIVE fvec fsplat(float x) { fvec zero = {0}; return x - zero; }

/* LANES floats as doubles, and back. */
PRIMITIVE vec widen(const float *x) {
#if LANES == 8
    return _mm512_cvtps_pd(_mm256_loadu_ps(x));
#elif LANES == 4
    return _mm256_cvtps_pd(_mm_loadu_ps(x));
#else
    return CONVERT(*(const half *)x, vec);
#endif
}

PRIMITIVE void narrow(vec x, float *out) { *(half *)out = CONVERT(x, half); }

PRIMITIVE fvec fif_greater(fvec a, fvec b, fvec yes, fvec no) {
#if LANES == 8
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), no, yes);
#elif LANES == 4
    return _mm256_blendv_ps(no, yes, _mm256_cmp_ps(a, b, _CMP_GT_OQ));
#else
    fbits mask = FMASK(a > b);
    return from_fbits((mask & to_fbits(yes)) | (~mask & to_fbits(no)));
#endif
}

PRIMITIVE fvec fvmax(fvec a, fvec b) {
#if LANES == 8
    return _mm512_max_ps(a, b);
#elif LANES == 4
    return _mm256_max_ps(a, b);
#else
    return fif_greater(a, b, a, b);
#endif
}

/* One bit for each lane in which a > b. */
PRIMITIVE uint64_t lanes_above(fvec a, fvec b) {
#if LANES == 8
    return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
#elif LANES == 4
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ));
#elif LANES == 2
    fbits own = (a > b) & (fbits){1, 2, 4, 8};
    return own[0] | own[1] | own[2] | own[3];
#else
    return a > b;
#endif
}

PRIMITIVE int lowest_bit(uint64_t mask) {
#if defined(__GNUC__)
    return __builtin_ctzll(mask);
#else
    int place = 0;
    while (!(mask >> place & 1)) place++;
    return place;
#endif
}

/* Sums of products of numbers below 2^15 in size. Where one instruction multiplies pairs of 16-bit integers, which is
   twice as quick, a lane holds PACKED = 2 of them, rounded, and sums are integers. Elsewhere it holds one float. */
#if LANES > 2
#define PACKED 2
#if LANES == 8
#define WHOLE(x) ((fbits)_mm512_cvtps_epi32(x))
#define PAIR_PRODUCTS(a, b) ((fbits)_mm512_madd_epi16((__m512i)(a), (__m512i)(b)))
#else
#define WHOLE(x) ((fbits)_mm256_cvtps_epi32(x))
#define PAIR_PRODUCTS(a, b) ((fbits)_mm256_madd_epi16((__m256i)(a), (__m256i)(b)))
#endif
typedef fbits packs;
typedef int32_t pack;
typedef uint32_t upacks __attribute__((vector_size(8 * LANES)));
PRIMITIVE packs packed(fvec a, fvec b) { return (WHOLE(a) & 0xffff) | (packs)((upacks)WHOLE(b) << 16); }
PRIMITIVE pack packed_one(double a, double b) { return ((int32_t)rint(a) & 0xffff) + (int32_t)rint(b) * 65536; }
PRIMITIVE packs first_sum(float x) { return WHOLE(fsplat(x)); }
PRIMITIVE packs add_products_to(packs sum, packs a, pack b) { return sum + PAIR_PRODUCTS(a, (fbits){0} + b); }
PRIMITIVE fvec sum_value(packs sum) { return CONVERT(sum, fvec); }
#else
#define PACKED 1
typedef fvec packs;
typedef float pack;
PRIMITIVE packs packed(fvec a, fvec b) { return a; }
PRIMITIVE pack packed_one(double a, double b) { return (float)a; }
PRIMITIVE packs first_sum(float x) { return fsplat(x); }
PRIMITIVE packs add_products_to(packs sum, packs a, pack b) { return sum + a * b; }
PRIMITIVE fvec sum_value(packs sum) { return sum; }
#endif

/* A hint that this address, which need not be valid, will be read soon. */
PRIMITIVE void prefetch(const char *place) {
#if defined(__GNUC__)
    __builtin_prefetch(place, 0, 2);
#endif
}

/* log(x) for finite x of at least one, to a few parts in a million. The series is that of vlog. */
PRIMITIVE fvec flog(fvec x) {
    fbits e = (to_fbits(x) - 0x3f3504f3) >> 23;
    fvec m = from_fbits(to_fbits(x) - (e << 23)), s = (m - 1.0f) / (m + 1.0f), z = s * s;
    return CONVERT(e, fvec) * (float)LN2 + s * (2.0f + z * (2.0f / 3 + z * 0.4f));
}

/* A uniform number strictly between 0 and 1 in each lane: Blackman and Vigna's xoroshiro128+ on two vectors' bits. */
PRIMITIVE vec uniform(vec *state) {
    bits a = to_bits(state[0]), b = to_bits(state[1]), sum = a + b;
    b ^= a;
    state[0] = from_bits((a << 24 | a >> 40) ^ b ^ b << 16);
    state[1] = from_bits(b << 37 | b >> 27);
    return from_bits(sum >> 12 | to_bits(splat(1)) | 1) - 1.0;
}

/* 1 + 2^t, with t held between -limit and limit: a sigmoid's denominator, to 2e-14. */
PRIMITIVE vec one_plus_exp2(vec t, double limit) {
#if LANES == 8
    const vec lower = {0x1.0000000000000p+0, 0x1.0b5586cf9890fp+0, 0x1.172b83c7d517bp+0, 0x1.2387a6e756238p+0,
                       0x1.306fe0a31b715p+0, 0x1.3dea64c123422p+0, 0x1.4bfdad5362a27p+0, 0x1.5ab07dd485429p+0};
    const vec upper = {0x1.6a09e667f3bcdp+0, 0x1.7a11473eb0187p+0, 0x1.8ace5422aa0dbp+0, 0x1.9c49182a3f090p+0,
                       0x1.ae89f995ad3adp+0, 0x1.c199bdd85529cp+0, 0x1.d5818dcfba487p+0, 0x1.ea4afa2a490dap+0};
    t = _mm512_range_pd(t, splat(limit), 2);
    /* All three round down, and so cut t into its whole part, its sixteenths and the rest. */
    vec sixteenths = _mm512_add_round_pd(t, splat(0x1.8p48), _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    vec r = _mm512_reduce_pd(t, 4 << 4 | _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    vec root = _mm512_scalef_pd(_mm512_permutex2var_pd(lower, (__m512i)sixteenths, upper), t);
    vec p = (r * 0.0013576676535496702 + 0.009616795289952816) * r + 0.055504138480280865;
    return (((p * r + 0.24022650672601628) * r + 0.6931471805602367) * r + 1.0) * root + 1.0;
#else
    return 1.0 + vexp_bounded(LN2 * vmin(vmax(t, splat(-limit)), splat(limit)));
#endif
}

#endif
