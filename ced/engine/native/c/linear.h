// Matrix multiplication: in int8 for the linear layers, and with float16 operands for attention.
//
// Weights are quantised once, by `packing.py`. Inputs are quantised as they come, with a scale for each row. Sums of
// integers are exact, so a row's result does not depend on the other rows, on the tiling or on the number of threads.
//
// A *panel* is LANES neighbouring outputs, whose weights are stored together. A *tile* is a few rows by a few panels,
// whose sums all fit in the registers.
#pragma once

#include "team.h"

// Every row of floats is padded with zeros to a multiple of PADDING.
enum { PADDING = 64, MAX_WIDTH = 8192 };

// A processor without a dot-product instruction adds up int8 products in 16 bits ("narrow sums"), and widens them to 32
// bits after each RUN of inputs. A narrow sum holds 16 products: those of the first two inputs of every GROUP, or those
// of the last two. By the Cauchy-Schwarz inequality it fits 16 bits if its 16 weights and its 16 inputs each have a
// Euclidean norm of at most 181. Rounding adds at most 2 to a norm, which gives MAX_NORM. This bound costs little
// precision, since few rows have many large values so close together.
enum { RUN = 32, MAX_NORM = 179 };

typedef struct {
    int inputs, outputs;  // padded
    const uint8_t *bytes;  // in panels of LANES outputs: [outputs / LANES][inputs / GROUP][LANES][GROUP]
    const float *scales;  // [outputs]: a weight is its scale times (its byte - 128)
    const float *bias;
    const float *balance;  // [inputs]: multiplies each input before rounding, to even them out. See `pack_linear`
} Linear;

typedef struct {
    int inputs, outputs;
    const Half *weights;  // [outputs / LANES][inputs][LANES]
    const float *bias;
} FloatLinear;

typedef struct {
    int width;  // without the padding
    const float *gain, *bias;
} Norm;

typedef struct {
    float step;          // an input is its byte times this
    int32_t offset_sum;  // WEIGHT_OFFSET times the sum of the row's bytes, to subtract from each dot product
} RowScale;

// A matrix of floats, whose rows lie `stride` apart.
typedef struct {
    const float *at;
    ptrdiff_t stride;
} Rows;

// The working memory of one call. Each array has one row for each row of the call.
typedef struct {
    Team team;
    float *x, *inner, *attended;  // the residual stream, a sublayer's first projection, and the output of attention
    int8_t *bytes;  // the quantised input of the next multiplication
    uint16_t *starts;  // for each RUN of `bytes`, the two initial values that cancel WEIGHT_OFFSET in its narrow sums
    RowScale *scales;
    uint64_t multiplying_ticks, attending_ticks, all_ticks;  // for benchmarks
} Work;

// ---- Quantising inputs, after any layer norm or GELU

static void normalise(const Norm *norm, const float *x, int padded, float *out) {
    Floats sums = 0.0f, squares = 0.0f;
    for (int i = 0; i < padded; i += LANES) sums += load(x + i);
    float mean = sum_of_lanes(sums) / norm->width;
    for (int i = 0; i < padded; i += LANES) squares = multiply_add(load(x + i) - mean, load(x + i) - mean, squares);
    // Each zero of the padding added mean * mean to the squares, which is taken off again.
    float variance = (sum_of_lanes(squares) - (padded - norm->width) * mean * mean) / norm->width;
    float scale = 1 / __builtin_sqrtf(variance + 1e-5f);
    for (int i = 0; i < padded; i += LANES)
        STORE(out + i, multiply_add((load(x + i) - mean) * scale, load(norm->gain + i), load(norm->bias + i)));
}

// Adds up the lanes of `x` that belong to each of the two narrow sums.
#define BY_NARROW_SUM(x) ({ __auto_type four = (x.lo + x.hi).lo + (x.lo + x.hi).hi; four.even + four.odd; })

// Quantises one row to int8. The step is the smallest that meets three limits: each value fits a byte, each pair of
// neighbours sums to at most 128 (or AVX2's multiplication saturates), and no narrow sum overflows. Every instruction
// set obeys all three, so that they all give the same bytes.
static RowScale quantise_row(const float *x, int count, int8_t *bytes, uint16_t *starts) {
    Floats peak = 1e-20f;
    float squared_norm = 0;
    for (int i = 0; i < count; i += RUN) {
        Floats a = load(x + i), b = load(x + i + LANES), squares = multiply_add(a, a, b * b);
        Floats pair_sums = JOIN(a.even + a.odd, b.even + b.odd);
        peak = maximum(maximum(peak, absolute(pair_sums)), maximum(absolute(a), absolute(b)));
        __auto_type two = BY_NARROW_SUM(squares);
        squared_norm = max_float(squared_norm, max_float(two.x, two.y));
    }
    RowScale scale = {max_float(greatest_lane(peak) / 127, __builtin_sqrtf(squared_norm) / MAX_NORM), 0};
    for (int i = 0; i < count; i += RUN) {
        Bytes a = CONVERT(Bytes, (Ints)multiply_add(load(x + i), 1 / scale.step, ROUNDER));
        Bytes b = CONVERT(Bytes, (Ints)multiply_add(load(x + i + LANES), 1 / scale.step, ROUNDER));
        STORE(bytes + i, a), STORE(bytes + i + LANES, b);
        Ints offset_sum = (CONVERT(Ints, a) + CONVERT(Ints, b)) * WEIGHT_OFFSET;
        __auto_type two = BY_NARROW_SUM(offset_sum);
        *starts++ = -two.x, *starts++ = -two.y;
        scale.offset_sum += two.x + two.y;
    }
    return scale;
}

typedef struct {
    const Work *work;
    const Linear *layer;  // the layer that will multiply the result
    Rows x;
    const Norm *norm;  // or null
    bool has_gelu;
    int first_row;  // the row of `work->bytes` at which the result starts
} Quantising;

static void quantise_rows(const void *job, int start, int stop) {
    const Quantising *q = job;
    const int width = q->layer->inputs;
    float prepared[MAX_WIDTH];
    for (ptrdiff_t row = start; row < stop; row++) {
        const float *x = q->x.at + row * q->x.stride;
        if (q->norm) normalise(q->norm, x, width, prepared), x = prepared;
        for (int i = 0; i < width; i += LANES)
            STORE(prepared + i, (q->has_gelu ? gelu(load(x + i)) : load(x + i)) * load(q->layer->balance + i));
        ptrdiff_t to = q->first_row + row, at = to * width;
        q->work->scales[to] = quantise_row(prepared, width, q->work->bytes + at, q->work->starts + at / RUN * 2);
    }
}

// ---- Multiplying in int8

enum { BLOCK_ROWS = 120, TILE_OUTPUTS = TILE_PANELS * LANES };  // a block of rows fits the second-level cache
typedef enum { WRITE, ADD } WriteMode;

typedef struct {
    const Linear *layer;
    const Work *work;
    int rows;
    float *out;
    WriteMode mode;
} Multiplying;

// Computes one tile of the output. `rows` is a constant at each call site, so the sums stay in registers. It also
// prefetches later weights from `ahead` on, `prefetch_step` bytes for each GROUP of inputs.
INLINE void multiply_tile(const Multiplying *m, int rows, ptrdiff_t row, ptrdiff_t column, uintptr_t ahead,
                          int prefetch_step) {
    const Linear *layer = m->layer;
    const ptrdiff_t inputs = layer->inputs;
    const uint8_t *weights = layer->bytes + column * inputs;
    const int8_t *x = m->work->bytes + row * inputs;
    const uint16_t *starts = m->work->starts + row * inputs / RUN * 2;
    Ints sums[6][TILE_PANELS] = {0}, narrow[6][TILE_PANELS];
#define EACH_SUM UNROLLED for (int panel = 0; panel < TILE_PANELS; panel++) UNROLLED for (int r = 0; r < rows; r++)
    for (ptrdiff_t run = 0; run < inputs; run += RUN) {
        EACH_SUM narrow[r][panel] =
            HAS_NARROW_SUMS ? (Ints)LOAD(int32_t, starts + (r * inputs + run) / RUN * 2) : sums[r][panel];
        ROLLED for (ptrdiff_t i = run; i < run + RUN; i += GROUP, ahead += prefetch_step) {
            UNROLLED for (int panel = 0; panel < TILE_PANELS; panel++)
                __builtin_prefetch((const void *)(ahead + panel * inputs * LANES), 0, 2);
            EACH_SUM narrow[r][panel] = dot(narrow[r][panel], LOAD(Ints, weights + (panel * inputs + i) * LANES),
                                            LOAD(int32_t, x + r * inputs + i));
        }
        EACH_SUM sums[r][panel] = HAS_NARROW_SUMS ? sums[r][panel] + widen(narrow[r][panel]) : narrow[r][panel];
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        RowScale scale = m->work->scales[row + r];
        UNROLLED for (int panel = 0; panel < TILE_PANELS; panel++) {
            ptrdiff_t at = column + panel * LANES;
            float *out = m->out + (row + r) * layer->outputs + at;
            Floats exact = CONVERT(Floats, sums[r][panel] - (HAS_NARROW_SUMS ? 0 : scale.offset_sum));
            Floats y = multiply_add(exact, load(layer->scales + at) * scale.step, load(layer->bias + at));
            STORE(out, m->mode == ADD ? y + load(out) : y);
        }
    }
}

// Expands to one call of `tile` for each count of rows up to `most`, with that count as a constant.
#define FOR_ROWS(count, most, tile) \
    switch (count) { \
        case 1: tile(1); break; \
        case 2: tile(2); break; \
        case 3: if (most >= 3) tile(3); break; \
        case 4: if (most >= 4) tile(4); break; \
        case 5: if (most >= 5) tile(5); break; \
        case 6: if (most >= 6) tile(6); break; \
    }

// Threads share the work in *items*. An item is a block of rows by TILE_OUTPUTS columns, and each of its tiles
// prefetches part of the next item's weights.
static void multiply_items(const void *job, int start, int stop) {
    const Multiplying *m = job;
    const int inputs = m->layer->inputs, across = m->layer->outputs / TILE_OUTPUTS;
    for (int item = start; item < stop; item++) {
        int row = item / across * BLOCK_ROWS, last = min_int(row + BLOCK_ROWS, m->rows);
        ptrdiff_t column = item % across * TILE_OUTPUTS;
        int tiles = (last - row + TILE_ROWS - 1) / TILE_ROWS, prefetch_step = (LANES * GROUP + tiles - 1) / tiles;
        uintptr_t ahead = (uintptr_t)m->layer->bytes + (column + TILE_OUTPUTS) * inputs;
        for (int rows; tiles; tiles--, row += rows, ahead += prefetch_step * (inputs / GROUP)) {
            rows = (last - row) / tiles;
#define TILE(count) multiply_tile(m, count, row, column, ahead, prefetch_step)
            FOR_ROWS(rows, TILE_ROWS, TILE)
#undef TILE
        }
    }
}

// Applies `layer` to the rows that were last quantised into `work`.
static void multiply(Work *work, const Linear *layer, int rows, float *out, WriteMode mode) {
    uint64_t started = ticks();
    int items = (rows + BLOCK_ROWS - 1) / BLOCK_ROWS * (layer->outputs / TILE_OUTPUTS);
    parallel_for(&work->team, multiply_items, &(Multiplying){layer, work, rows, out, mode}, items);
    work->multiplying_ticks += ticks() - started;
}

// Applies `layer` to `rows`. They first pass through `norm` if it is not null, and through a GELU if `has_gelu`.
static void linear(Work *work, const Linear *layer, const float *rows, int count, const Norm *norm, bool has_gelu,
                   float *out, WriteMode mode) {
    Quantising job = {work, layer, {rows, layer->inputs}, norm, has_gelu, 0};
    parallel_for(&work->team, quantise_rows, &job, count);
    multiply(work, layer, count, out, mode);
}

// ---- Multiplying floats by a float16 matrix

enum { FLOAT_ROWS = FLOAT_SUMS < 6 ? FLOAT_SUMS : 6 };

// A matrix in panels of LANES columns. Each panel is [depth][LANES], and they lie `stride` apart.
typedef struct {
    const Half *at;
    ptrdiff_t stride;
    int count, depth;
} Panels;

INLINE void float_tile(int rows, int panels, Rows a, Panels b, int first, float *out, ptrdiff_t stride,
                       WriteMode mode) {
    const Half *halves = b.at + first * b.stride;
    Floats sums[6][4] = {0};
    out += first * LANES;
    if (mode == ADD)
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int p = 0; p < panels; p++) sums[r][p] = load(out + r * stride + p * LANES);
    for (ptrdiff_t i = 0; i < b.depth; i++) {
        UNROLLED for (int p = 0; p < panels; p++) {
            Floats columns = load_halves(halves + p * b.stride + i * LANES);
            UNROLLED for (int r = 0; r < rows; r++)
                sums[r][p] = multiply_add(a.at[r * a.stride + i], columns, sums[r][p]);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int p = 0; p < panels; p++) STORE(out + r * stride + p * LANES, sums[r][p]);
}

// With fewer rows, a tile takes more panels, so that it still has enough independent sums to keep the processor busy.
INLINE void float_tiles(int rows, Rows a, Panels b, float *out, ptrdiff_t stride, WriteMode mode) {
    const int panels = 4 * rows < FLOAT_SUMS ? 4 : 2 * rows < FLOAT_SUMS ? 2 : 1;
    int first = 0;
    for (; first + panels <= b.count; first += panels) float_tile(rows, panels, a, b, first, out, stride, mode);
    for (; first < b.count; first++) float_tile(rows, 1, a, b, first, out, stride, mode);
}

// Multiplies up to FLOAT_ROWS rows of `a` by `b`.
static void multiply_floats(int rows, Rows a, Panels b, float *out, ptrdiff_t stride, WriteMode mode) {
#define TILES(count) float_tiles(count, a, b, out, stride, mode)
    FOR_ROWS(rows, FLOAT_ROWS, TILES)
#undef TILES
}

// A linear layer with float16 weights, for the small layers whose inputs need more than 8 bits.
static void float_linear(const FloatLinear *layer, Rows x, int count, float *out) {
    Panels weights = {layer->weights, layer->inputs * LANES, layer->outputs / LANES, layer->inputs};
    for (ptrdiff_t row = 0; row < count; row++)
        for (int i = 0; i < layer->outputs; i += LANES) STORE(out + row * layer->outputs + i, load(layer->bias + i));
    for (ptrdiff_t row = 0; row < count; row += FLOAT_ROWS) {
        Rows tile = {x.at + row * x.stride, x.stride};
        multiply_floats(min_int(FLOAT_ROWS, count - row), tile, weights, out + row * layer->outputs, layer->outputs,
                        ADD);
    }
}
