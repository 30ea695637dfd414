// The intrinsics of the AVX-512 and VNNI paths, from Intel's descriptions, for processors that lack them.
typedef int32_t __m256i __attribute__((ext_vector_type(8)));
typedef int32_t __m512i __attribute__((ext_vector_type(16)));

#define EMULATED static __attribute__((noinline, unused))
// In each 32-bit lane: the product of the unsigned byte `at` of `a` and the signed byte `at` of `b`.
#define PRODUCT(at) ((a >> 8 * at & 255) * (b << (24 - 8 * at) >> 24))
#define DPBUSD(name, Type) \
    EMULATED Type name(Type sums, Type a, Type b) { return sums + PRODUCT(0) + PRODUCT(1) + PRODUCT(2) + PRODUCT(3); }

DPBUSD(_mm256_dpbusd_avx_epi32, __m256i)
DPBUSD(_mm512_dpbusd_epi32, __m512i)

EMULATED __m512i saturate(__m512i x) { return x > 32767 ? 32767 : x < -32768 ? -32768 : x; }
EMULATED __m512i _mm512_set1_epi16(uint16_t value) { return value * 0x10001; }

EMULATED __m512i _mm512_maddubs_epi16(__m512i a, __m512i b) {
    return (saturate(PRODUCT(0) + PRODUCT(1)) & 0xffff) | saturate(PRODUCT(2) + PRODUCT(3)) << 16;
}

EMULATED __m512i _mm512_madd_epi16(__m512i a, __m512i b) {
    return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}
