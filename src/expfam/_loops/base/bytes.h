/* A vector register as signed bytes. A comparison gives -1 where it holds. */
#ifndef EXPFAM_BYTES_H
#define EXPFAM_BYTES_H

#include "packs.h"

#define BYTES (8 * WIDTH)
typedef int8_t Bytes __attribute__((vector_size(BYTES)));

#define as_bytes(bits) ((Bytes)(bits))
#define byte_lane(bytes, j) ((bytes)[j])
#define bytes_below(a, b) ((Bytes)((a) < (b)))
#define bytes_equal(a, b) ((Bytes)((a) == (b)))

PACKED Bytes splat_byte(int8_t x) { Bytes zero = {0}; return zero + x; }
PACKED Bytes load_bytes(const int8_t *x) { Bytes b; memcpy(&b, x, sizeof b); return b; }
PACKED void store_bytes(int8_t *out, Bytes b) { memcpy(out, &b, sizeof b); }

/* The table repeats its 16 entries across the register, and each index is from 2 to 14. */
#if WIDTH == 4
#define look_up(table, index) ((Bytes)_mm256_shuffle_epi8((__m256i)(table), (__m256i)(index)))
#elif defined(__aarch64__)
#define look_up(table, index) ((Bytes)vqtbl1q_s8((int8x16_t)(table), (uint8x16_t)(index)))
#else
PACKED Bytes look_up(Bytes table, Bytes index) {
    Bytes found = {0};
    for (int8_t j = 2; j < 15; j++) found |= bytes_equal(index, splat_byte(j)) & splat_byte(table[j]);
    return found;
}
#endif

#if WIDTH == 4
#define any_byte(mask) (_mm256_movemask_epi8((__m256i)(mask)) != 0)
#else
#define any_byte(mask) any_lane((Bits)(mask))
#endif

#endif
