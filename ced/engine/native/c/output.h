// The output layer. `ced_linear` scores every token, and `ced_shortlist` only those with a high estimated logit.
// `ced/whisper/shortlist.py` explains the estimate.
#pragma once

#include "linear.h"

enum { MAX_VOCABULARY = 1 << 16 };  // this limit applies only with a shortlist

typedef struct {
    FloatLinear project;  // from a state to its low-rank projection
    Linear estimate;      // from that projection to an estimate of every token's logit
    Linear exact;         // the output layer, stored as [outputs][inputs] so that each token's weights are contiguous
    int length;  // at least this many text tokens go on the shortlist
    int first_special;  // tokens from this one on are always on the shortlist
    float tail_gain;  // corrects the estimated probability of the tail, which is all the other tokens
} Shortlist;

EXPORT void ced_linear(Work *work, const Linear *layer, const float *x, int rows, float *out) {
    uint64_t started = ticks();
    linear(work, layer, x, rows, NULL, false, out, WRITE);
    work->all_ticks += ticks() - started;
}

// Returns exactly the logit that the whole output layer would give this token.
INLINE float score(const Linear *exact, const int8_t *x, RowScale scale, ptrdiff_t token) {
    const uint8_t *weights = exact->bytes + token * exact->inputs;
    Ints sums = 0;
    for (int i = 0; i < exact->inputs; i += LANES * GROUP)
        sums += widen(dot(0, LOAD(Ints, weights + i), LOAD(Ints, x + i)));
    return (float)(__builtin_reduce_add(sums) - scale.offset_sum) * (exact->scales[token] * scale.step);
}

// Scores the listed tokens. Their weights are scattered in memory, so those of a later token are prefetched.
static void score_all(const Linear *exact, const int8_t *x, RowScale scale, const int32_t *tokens, int count,
                      float *logits) {
    for (int at = 0; at < count; at++) {
        ptrdiff_t later = tokens[min_int(at + 6, count - 1)];
        for (int i = 0; i < exact->inputs; i += 64) __builtin_prefetch(exact->bytes + later * exact->inputs + i);
        __builtin_prefetch(exact->scales + later);
        logits[tokens[at]] = score(exact, x, scale, tokens[at]);
    }
}

// Finds by bisection a value that at least `length` of the estimates reach, and not many more. To save time, it counts
// only the largest of every PADDING / LANES estimates.
static float threshold(const float *estimates, int count, int length) {
    Floats best[MAX_VOCABULARY / PADDING], highest = -INFINITY, lowest = INFINITY;
    for (int group = 0; group < count / PADDING; group++) {
        const float *members = estimates + group * PADDING;
        best[group] = load(members);
        for (int i = LANES; i < PADDING; i += LANES) best[group] = maximum(best[group], load(members + i));
        highest = maximum(highest, best[group]), lowest = minimum(lowest, best[group]);
    }
    float high = greatest_lane(highest), low = -greatest_lane(-lowest);
    for (int halving = 0; halving < 10; halving++) {
        float middle = (low + high) / 2;
        Ints reached = 0;
        // A vector comparison gives -1 where it is true.
        for (int group = 0; group < count / PADDING; group++) reached -= best[group] >= middle;
        *(__builtin_reduce_add(reached) >= length ? &low : &high) = middle;
    }
    return low;
}

// The tokens that one row needs scored, whatever their estimates.
typedef struct {
    const int32_t *tokens;
    int count;
} Wanted;

typedef struct {
    const Shortlist *shortlist;
    const Work *work;
    const Wanted *wanted;
    float *logits, *tails;
} Scoring;

// Replaces each row's estimates in `logits` with exact logits on the shortlist, and with minus infinity elsewhere.
static void score_rows(const void *job, int start, int stop) {
    const Scoring *s = job;
    const Linear *exact = &s->shortlist->exact;
    const int first_special = s->shortlist->first_special;
    for (ptrdiff_t row = start; row < stop; row++) {
        const int8_t *x = s->work->bytes + row * exact->inputs;
        const RowScale scale = s->work->scales[row];
        float *logits = s->logits + row * exact->outputs;
        float cutoff = threshold(logits, first_special, s->shortlist->length);
        // An infinite estimate puts a wanted token on the shortlist.
        for (int at = 0; at < s->wanted[row].count; at++) logits[s->wanted[row].tokens[at]] = INFINITY;
        Floats tail = 0.0f;
        int32_t listed[1024];
        int count = 0;
        for (int at = 0; at < first_special; at += LANES) {
            Ints is_listed = load(logits + at) >= cutoff;
            tail += power_of_two(is_listed ? (Floats)-INFINITY : (load(logits + at) - cutoff) * LOG2_E);
            STORE(logits + at, (Floats)-INFINITY);
            if (!__builtin_reduce_or(is_listed)) continue;
            // Appends the listed tokens without a branch: `count` advances only where `is_listed` is -1.
            for (int lane = 0; lane < LANES; lane++) listed[count] = at + lane, count -= is_listed[lane];
            if (count + LANES > 1024) score_all(exact, x, scale, listed, count, logits), count = 0;
        }
        score_all(exact, x, scale, listed, count, logits);
        s->tails[2 * row] = cutoff, s->tails[2 * row + 1] = sum_of_lanes(tail) * s->shortlist->tail_gain;
        for (int token = first_special; token < exact->outputs; token++) logits[token] = score(exact, x, scale, token);
    }
}

// `logits` receives exact values for each row's shortlist, and minus infinity for the other tokens. `tails` receives
// two numbers (a, b) for each row. The exponentials of the other tokens' logits sum to about b * exp(a).
EXPORT void ced_shortlist(Work *work, const Shortlist *shortlist, const float *hidden, int rows, const Wanted *wanted,
                          float *logits, float *tails) {
    uint64_t started = ticks();
    const int width = shortlist->exact.inputs;
    float_linear(&shortlist->project, (Rows){hidden, width}, rows, work->inner);
    linear(work, &shortlist->estimate, work->inner, rows, NULL, false, logits, WRITE);
    quantise_rows(&(Quantising){work, &shortlist->exact, {hidden, width}, NULL, false, 0}, 0, rows);
    parallel_for(&work->team, score_rows, &(Scoring){shortlist, work, wanted, logits, tails}, rows);
    work->all_ticks += ticks() - started;
}
