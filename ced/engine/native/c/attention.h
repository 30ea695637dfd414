// Attention, computed directly from caches of float16 keys and values.
#pragma once

#include "linear.h"

enum { MAX_SLOTS = 3072, MAX_HEAD_SIZE = 256 };  // MAX_SLOTS counts a cache and its silence memory together

// One stream's keys and values. For each layer and head, it holds the keys as [capacity / LANES][size][LANES] and then
// the values as [size / LANES][capacity][LANES]. Both are `Panels`, so `multiply_floats` computes both the scores and
// the output.
typedef struct {
    Half *slots;
    int capacity, size;    // both are padded to LANES
    int64_t layer_stride;  // 0 if all layers reuse the same memory
} Cache;

// What a request's rows may attend to. With `Attention.is_causal`, it expresses the masks of `ced/whisper/masks.py`.
typedef struct {
    Cache cache;
    int length;                       // the positions before this one are visible,
    int skipped_start, skipped_stop;  // except for this range
    int first_silent;                 // the silence memory is visible from this slot on
} View;

// The silence memory, which all streams share.
typedef struct {
    Cache cache;
    int count;
    float bias;  // added to each slot's score
} Memory;

typedef struct {
    int heads, size;
    Memory memory;
    bool is_causal;  // if set, each row sees one position more than the row before, and the last row sees them all
} Attention;

INLINE Half *keys_of(Cache cache, int layer, int head) {
    return cache.slots + layer * cache.layer_stride + (ptrdiff_t)head * 2 * cache.capacity * cache.size;
}

INLINE Half *values_of(Cache cache, int layer, int head) {
    return keys_of(cache, layer, head) + (ptrdiff_t)cache.capacity * cache.size;
}

// Stores one head's keys and values for `count` rows, from `position` on. In each row, the values start `values_offset`
// floats after the keys.
static void store_head(Cache cache, int layer, int head, int size, Rows keys, int values_offset, int position,
                       int count) {
    Half *stored_keys = keys_of(cache, layer, head), *stored_values = values_of(cache, layer, head);
    for (ptrdiff_t row = 0, slot = position; row < count; row++, slot++) {
        for (int i = 0; i < size; i += LANES) {
            const float *source = keys.at + row * keys.stride + i;
            Floats key = 0.0f, value = 0.0f;
            if (i + LANES <= size)
                key = load(source), value = load(source + values_offset);
            else
                for (int lane = 0; lane < size - i; lane++)
                    key[lane] = source[lane], value[lane] = source[values_offset + lane];
            HalfBits bits = to_halves(key);
            Half *column = stored_keys + (slot / LANES * cache.size + i) * LANES + slot % LANES;
            UNROLLED for (int lane = 0; lane < LANES; lane++) column[lane * LANES] = bits[lane];
            STORE(stored_values + (ptrdiff_t)i * cache.capacity + slot * LANES, to_halves(value));
        }
    }
}

static void mask_out(float *scores, int start, int stop) {
    for (int slot = start; slot < stop; slot++) scores[slot] = -INFINITY;
}

// Replaces the scores with the numerators of softmax(`scale` * scores), and returns 1 over their sum.
static float exponentiate(float *scores, int count, float scale) {
    Floats peak = -INFINITY, sums = 0.0f;
    for (int i = 0; i < count; i += LANES) peak = maximum(peak, load(scores + i));
    float offset = -greatest_lane(peak) * scale * LOG2_E;
    for (int i = 0; i < count; i += LANES) {
        Floats weights = power_of_two(multiply_add(load(scores + i), scale * LOG2_E, offset));
        STORE(scores + i, weights);
        sums += weights;
    }
    return 1 / sum_of_lanes(sums);
}

// Computes one head's attention for `count` rows. If `weights` is not null, it receives the attention weights of the
// last `weight_rows` rows, as [weight_rows][view.length].
static void attend_head(const Attention *attention, View view, int layer, int head, Rows queries, int count,
                        float *out, ptrdiff_t out_stride, float *weights, int weight_rows) {
    const Memory *memory = &attention->memory;
    const int size = attention->size, padded = view.cache.size, first_panel = view.first_silent / LANES;
    const float scale = 1 / __builtin_sqrtf(size);
    // A row of scores holds the visible silence slots, and then from `origin` on the stream's own positions. Both parts
    // are computed in whole panels of LANES slots, so the first `masked` scores and those after each part are extra.
    const int silent = memory->count - view.first_silent, masked = silent ? view.first_silent % LANES : 0;
    const int origin = vectors_in(masked + silent) * LANES;
    float scores[FLOAT_ROWS * MAX_SLOTS], sums[FLOAT_ROWS * MAX_HEAD_SIZE], inverse_sums[FLOAT_ROWS];

    // The rows are taken in tiles of nearly equal size, with at most FLOAT_ROWS in each.
    for (int row = 0, tiles = (count + FLOAT_ROWS - 1) / FLOAT_ROWS, rows; tiles; tiles--, row += rows) {
        rows = (count - row) / tiles;
        const int length = view.length - (attention->is_causal ? count - row - rows : 0);
        const int slots = origin + vectors_in(length) * LANES;
        Rows tile = {queries.at + row * queries.stride, queries.stride};

        // Scores: the queries times the keys.
        if (silent) {
            const Half *keys = keys_of(memory->cache, layer, head) + first_panel * padded * LANES;
            multiply_floats(rows, tile, (Panels){keys, padded * LANES, origin / LANES, size}, scores, slots, WRITE);
        }
        Panels keys = {keys_of(view.cache, layer, head), padded * LANES, vectors_in(length), size};
        multiply_floats(rows, tile, keys, scores + origin, slots, WRITE);

        // Masks and softmax. Its division is left until the end, where there are fewer numbers to divide.
        for (int r = 0; r < rows; r++) {
            float *line = scores + r * slots;
            for (int i = 0; i < origin; i += LANES) STORE(line + i, load(line + i) + memory->bias / scale);
            mask_out(line, 0, masked);
            mask_out(line, masked + silent, origin);
            mask_out(line + origin, view.skipped_start, view.skipped_stop);
            mask_out(line, origin + length - (attention->is_causal ? rows - 1 - r : 0), slots);
            inverse_sums[r] = exponentiate(line, slots, scale);
            ptrdiff_t at = row + r - (count - weight_rows);
            if (weights && at >= 0)
                for (int i = 0; i < length; i++) weights[at * length + i] = line[origin + i] * inverse_sums[r];
        }

        // Output: the weights times the values.
        Panels values = {values_of(view.cache, layer, head), view.cache.capacity * LANES, padded / LANES, length};
        multiply_floats(rows, (Rows){scores + origin, slots}, values, sums, padded, WRITE);
        if (silent) {
            const Half *first = values_of(memory->cache, layer, head) + view.first_silent * LANES;
            values = (Panels){first, memory->cache.capacity * LANES, padded / LANES, silent};
            multiply_floats(rows, (Rows){scores + masked, slots}, values, sums, padded, ADD);
        }
        for (int r = 0; r < rows; r++)
            for (int i = 0; i < size; i++) out[(row + r) * out_stride + i] = sums[r * padded + i] * inverse_sums[r];
    }
}
