// Vectors of 16 lanes, and the few primitives that differ between instruction sets.
//
// The compiler splits a vector over as many registers as it needs. So every instruction set does the same operations in
// the same order, and all those that have a fused multiply-add give the same bits.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#if defined(_WIN32)
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif
#define INFINITY __builtin_inff()

enum { LANES = 16, GROUP = 4 };  // each lane of an int8 dot product sums GROUP bytes

typedef uint16_t Half;  // the bits of a float16
typedef float Floats __attribute__((ext_vector_type(LANES)));
typedef int32_t Ints __attribute__((ext_vector_type(LANES)));
typedef int32_t HalfInts __attribute__((ext_vector_type(LANES / 2)));
typedef uint32_t Bits __attribute__((ext_vector_type(LANES)));
typedef _Float16 Halves __attribute__((ext_vector_type(LANES)));
typedef uint16_t HalfBits __attribute__((ext_vector_type(LANES)));
typedef int8_t Bytes __attribute__((ext_vector_type(LANES)));
typedef uint16_t Pairs __attribute__((ext_vector_type(2 * LANES)));  // two 16-bit sums in each lane

// LOAD and STORE accept unaligned addresses.
#define LOAD(Type, address) ({ Type value_; __builtin_memcpy(&value_, address, sizeof value_); value_; })
#define STORE(address, value) ({ __auto_type value_ = value; __builtin_memcpy(address, &value_, sizeof value_); })
#define CONVERT(Type, value) __builtin_convertvector(value, Type)
#define JOIN(low, high) __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)

// Each instruction set defines `dot`, `widen` and a few constants.
//
// `dot` adds to each lane of `sums` the dot product of that lane's four bytes of `weights` and of `x`. The bytes of `x`
// are signed. A weight is stored plus 128, because x86 multiplies unsigned bytes by signed ones. `dot` sees each weight
// as its true value plus WEIGHT_OFFSET, and the caller subtracts what that adds.
//
// Without a dot-product instruction, it is nearly twice as fast to accumulate in 16 bits for a while. In that case
// (HAS_NARROW_SUMS), each lane of `sums` holds two 16-bit sums, which `widen` adds into one of 32 bits.
//
// The registers can hold TILE_ROWS by TILE_PANELS vectors of integer sums, or FLOAT_SUMS vectors of float sums.
#if defined(__AVX512VNNI__)
#include <immintrin.h>
enum { WEIGHT_OFFSET = 128, HAS_NARROW_SUMS = false, TILE_ROWS = 6, TILE_PANELS = 4, FLOAT_SUMS = 25 };
INLINE Ints dot(Ints sums, Ints weights, Ints x) {
    return (Ints)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)x);
}
INLINE Ints widen(Ints sums) { return sums; }

#elif defined(__AVX512BW__)
#include <immintrin.h>
enum { WEIGHT_OFFSET = 128, HAS_NARROW_SUMS = true, TILE_ROWS = 6, TILE_PANELS = 2, FLOAT_SUMS = 25 };
INLINE Ints dot(Ints sums, Ints weights, Ints x) {
    return (Ints)((Pairs)sums + (Pairs)_mm512_maddubs_epi16((__m512i)weights, (__m512i)x));
}
INLINE Ints widen(Ints sums) { return (Ints)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(1)); }

#elif defined(__AVXVNNI__)
#include <immintrin.h>
enum { WEIGHT_OFFSET = 128, HAS_NARROW_SUMS = false, TILE_ROWS = 6, TILE_PANELS = 1, FLOAT_SUMS = 6 };
INLINE Ints dot(Ints sums, Ints weights, Ints x) {
#define DOT(half) (HalfInts) _mm256_dpbusd_avx_epi32((__m256i)sums.half, (__m256i)weights.half, (__m256i)x.half)
    return JOIN(DOT(lo), DOT(hi));
}
INLINE Ints widen(Ints sums) { return sums; }

#elif defined(__AVX2__)
#include <immintrin.h>
enum { WEIGHT_OFFSET = 128, HAS_NARROW_SUMS = true, TILE_ROWS = 5, TILE_PANELS = 1, FLOAT_SUMS = 6 };
INLINE Ints dot(Ints sums, Ints weights, Ints x) {
#define DOT(half) \
    (HalfInts) _mm256_add_epi16((__m256i)sums.half, _mm256_maddubs_epi16((__m256i)weights.half, (__m256i)x.half))
    return JOIN(DOT(lo), DOT(hi));
}
INLINE Ints widen(Ints sums) {
#define WIDEN(half) (HalfInts) _mm256_madd_epi16((__m256i)sums.half, _mm256_set1_epi16(1))
    return JOIN(WIDEN(lo), WIDEN(hi));
}

#elif defined(__ARM_FEATURE_DOTPROD)
#include <arm_neon.h>
enum { WEIGHT_OFFSET = 0, HAS_NARROW_SUMS = false, TILE_ROWS = 5, TILE_PANELS = 1, FLOAT_SUMS = 6 };
INLINE Ints dot(Ints sums, Ints weights, Ints x) {
    weights ^= (int32_t)0x80808080;
#define DOT(lanes) sums.lanes = vdotq_s32(sums.lanes, (int8x16_t)weights.lanes, (int8x16_t)x.lanes)
    DOT(s0123), DOT(s4567), DOT(s89ab), DOT(scdef);
    return sums;
}
INLINE Ints widen(Ints sums) { return sums; }

#else
enum { WEIGHT_OFFSET = 128, HAS_NARROW_SUMS = true, TILE_ROWS = 2, TILE_PANELS = 1, FLOAT_SUMS = 2 };
typedef int16_t Shorts __attribute__((ext_vector_type(2 * LANES)));
INLINE Ints dot(Ints sums, Ints weights, Ints x) {
    Pairs even = (Pairs)((Shorts)((Pairs)x << 8) >> 8), odd = (Pairs)((Shorts)x >> 8);
    return (Ints)((Pairs)sums + ((Pairs)weights & 255) * even + ((Pairs)weights >> 8) * odd);
}
INLINE Ints widen(Ints sums) { return ((Ints)((Bits)sums << 16) >> 16) + (sums >> 16); }
#endif

#if defined(__FMA__) || defined(__aarch64__)
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return __builtin_elementwise_fma(a, b, c); }
INLINE Floats load_halves(const Half *halves) { return CONVERT(Floats, LOAD(Halves, halves)); }
INLINE HalfBits to_halves(Floats x) { return (HalfBits)CONVERT(Halves, x); }
#else
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

// These convert float16 without hardware support. Its exponent bias is 112 less than float32's. Below 2^-14 it is
// subnormal, and its bits count steps of 2^-24.
INLINE Floats load_halves(const Half *halves) {
    Bits bits = CONVERT(Bits, LOAD(HalfBits, halves)), size = bits & 0x7fff;
    Bits small = (Bits)(CONVERT(Floats, (Ints)size) * 0x1p-24f);
    return (Floats)((bits & 0x8000) << 16 | ((Ints)size < 0x400 ? small : (size << 13) + (112 << 23)));
}
INLINE HalfBits to_halves(Floats x) {
    Bits size = (Bits)x & 0x7fffffff, small = (Bits)((Floats)size + 0.5f);  // floats near 0.5 have steps of 2^-24
    Bits large = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    return CONVERT(HalfBits, ((Bits)x >> 16 & 0x8000) | ((Floats)size < 0x1p-14f ? small : large));
}
#endif

// `spin_pause` tells the processor that this thread is busy-waiting. `ticks` is a cheap clock with an unknown rate.
#if defined(__x86_64__)
INLINE void spin_pause(void) { __builtin_ia32_pause(); }
INLINE uint64_t ticks(void) { return __builtin_readcyclecounter(); }
#elif defined(__aarch64__)
INLINE void spin_pause(void) { __asm__ volatile("yield"); }
INLINE uint64_t ticks(void) { return __builtin_arm_rsr64("cntvct_el0"); }
#endif

// ---- The rest is the same for every instruction set

INLINE int min_int(int a, int b) { return a < b ? a : b; }
INLINE int vectors_in(int count) { return (count + LANES - 1) / LANES; }
INLINE Floats load(const float *values) { return LOAD(Floats, values); }
INLINE float max_float(float a, float b) { return a > b ? a : b; }
INLINE Floats absolute(Floats x) { return __builtin_elementwise_abs(x); }
INLINE Floats minimum(Floats a, Floats b) { return a < b ? a : b; }
INLINE Floats maximum(Floats a, Floats b) { return a > b ? a : b; }

INLINE float sum_of_lanes(Floats x) {
    __auto_type four = (x.lo + x.hi).lo + (x.lo + x.hi).hi;
    return (four.s0 + four.s2) + (four.s1 + four.s3);
}

INLINE float greatest_lane(Floats x) {
    float greatest = x[0];
    UNROLLED for (int lane = 1; lane < LANES; lane++) greatest = max_float(x[lane], greatest);
    return greatest;
}

// Adding this to a float below 2^22 rounds it to an integer, which then lies in the lowest bits of the sum.
#define ROUNDER 0x1.8p23f

// Returns 2^x with a relative error below 4e-6. It is exactly 0 below 2^-60, since denormal numbers are slow.
INLINE Floats power_of_two(Floats x) {
    Floats rounded = x + ROUNDER, rest = x - (rounded - ROUNDER);
    Floats y = multiply_add(rest, 0.0096004646f, 0.055917310f);
    y = multiply_add(rest, multiply_add(rest, multiply_add(rest, y, 0.24023719f), 0.69312194f), 1.0f);
    return x > -60.0f ? (Floats)((Bits)y + ((Bits)rounded << 23)) : (Floats)0.0f;
}

#define LOG2_E 1.44269504f

// Approximates the exact GELU, which uses the error function, within 3e-5.
INLINE Floats gelu(Floats x) {
    Floats bounded = minimum(maximum(x, -7.0f), 7.0f), square = bounded * bounded;
    Floats slope = multiply_add(square, 7.0303387e-4f * LOG2_E, -0.074011292f * LOG2_E);
    return x / (1.0f + power_of_two(bounded * multiply_add(square, slope, -1.5950158f * LOG2_E)));
}
