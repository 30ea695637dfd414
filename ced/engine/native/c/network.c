// Whisper's forward pass, as in `ced/whisper/network.py`. Start reading at `ced_encode` and `ced_decode`.
//
// A row is one frame or one token. The rows of all requests are concatenated, so they share each matrix multiplication,
// and only attention runs for each request separately. The other files hold the building blocks:
//
//   vectors.h    vector types, and the primitives that differ between instruction sets
//   team.h       a parallel loop
//   linear.h     quantisation and matrix multiplication
//   attention.h  the caches, and attention for one head
//   output.h     the output layer
//
// Nothing here checks a size or allocates memory. `engine.py` does both, and `library.py` mirrors the structs.

#include "attention.h"
#include "output.h"

// A layer norm and two linear layers, with attention or a GELU between them.
typedef struct {
    Norm norm;
    Linear in, out;
} Sublayer;

typedef struct {
    Sublayer attention, feed_forward;
    Sublayer cross_attention;  // only the decoder uses this and the fields below
    Linear audio_key_value;
    const int32_t *alignment;  // for each head, its index among the alignment heads, or -1 if it is not one
} Block;

typedef struct {
    int layers, width;  // the width includes padding
    const Block *blocks;
    const float *positions;
    Norm norm;
    Attention attention;
} Stack;

typedef struct {
    Stack stack;
    FloatLinear conv1;
    Linear conv2;
} Encoder;

typedef struct {
    Stack stack;
    const Half *tokens;
    Attention cross_attention;
} Decoder;

typedef struct {
    int position, rows;     // the first frame or text position, and how many there are
    int kept;               // how many rows need a result: the encoder's first (the chunk), or the decoder's last
    View self_view, audio;  // what self-attention sees, and what cross-attention sees
    const float *columns;   // the encoder's input, as `ChunkRequest.columns` gives it
    float *alignment;       // receives the decoder's attention weights: [alignment heads][kept][audio.length]
} Request;

// The job of one layer's attention, which is split between threads by head.
typedef struct {
    Work *work;
    const Stack *stack;
    const Attention *attention;
    const Request *requests;
    int count, layer;
    bool only_kept;  // if set, the rows that are not kept store keys and values but get no output
} Pass;

// Self-attention for a range of heads. Each row of `work->inner` holds its queries, then its keys, then its values.
// Requests run in order, because two of them may be successive chunks of one stream.
static void attend_self(const void *job, int first_head, int stop_head) {
    const Pass *p = job;
    const int size = p->attention->size, width = p->attention->heads * size;
    const ptrdiff_t stride = p->stack->blocks[p->layer].attention.in.outputs;
    for (int head = first_head; head < stop_head; head++) {
        const float *queries = p->work->inner + head * size;
        float *out = p->work->attended + head * size;
        for (const Request *r = p->requests; r < p->requests + p->count; r++) {
            int rows = p->only_kept ? r->kept : r->rows;
            Rows query_rows = {queries, stride}, keys = {queries + width, stride};
            store_head(r->self_view.cache, p->layer, head, size, keys, width, r->self_view.length - r->rows, r->rows);
            attend_head(p->attention, r->self_view, p->layer, head, query_rows, rows, out, p->stack->width, NULL, 0);
            queries += r->rows * stride, out += (ptrdiff_t)rows * p->stack->width;
        }
    }
}

// Cross-attention for a range of heads. An alignment head also returns its attention weights.
static void attend_audio(const void *job, int first_head, int stop_head) {
    const Pass *p = job;
    const ptrdiff_t width = p->stack->width;
    for (int head = first_head; head < stop_head; head++) {
        ptrdiff_t index = p->stack->blocks[p->layer].alignment[head], at = head * p->attention->size;
        for (const Request *r = p->requests; r < p->requests + p->count; at += r->rows * width, r++) {
            float *weights = index < 0 ? NULL : r->alignment + index * r->kept * r->audio.length;
            Rows queries = {p->work->inner + at, width};
            float *out = p->work->attended + at;
            attend_head(p->attention, r->audio, p->layer, head, queries, r->rows, out, width, weights, r->kept);
        }
    }
}

// The first half of an attention sublayer: layer norm, projection and attention, from `work->x` to `work->attended`.
static void attend(Pass pass, Task *task, const Sublayer *part, int rows) {
    Work *work = pass.work;
    linear(work, &part->in, work->x, rows, &part->norm, false, work->inner, WRITE);
    uint64_t started = ticks();
    parallel_for(&work->team, task, &pass, pass.attention->heads);
    work->attending_ticks += ticks() - started;
}

// The second half: the output projection, which is added to the residual stream `work->x`.
static void add_attended(Work *work, const Sublayer *part, int rows) {
    linear(work, &part->out, work->attended, rows, NULL, false, work->x, ADD);
}

static void add_feed_forward(Work *work, const Sublayer *part, int rows) {
    linear(work, &part->in, work->x, rows, &part->norm, false, work->inner, WRITE);
    linear(work, &part->out, work->inner, rows, NULL, true, work->x, ADD);
}

// Moves the kept rows to the front of `x`, and returns how many there are.
static int keep_rows(Pass pass, bool from_the_end) {
    const ptrdiff_t width = pass.stack->width;
    float *from = pass.work->x, *to = pass.work->x;
    for (const Request *r = pass.requests; r < pass.requests + pass.count; from += r->rows * width, r++) {
        const float *kept = from + (from_the_end ? r->rows - r->kept : 0) * width;
        for (ptrdiff_t i = 0; i < r->kept * width; i += LANES, to += LANES) STORE(to, load(kept + i));
    }
    return (to - pass.work->x) / width;
}

static void final_norm(Work *work, const Stack *stack, int rows, float *hidden) {
    for (ptrdiff_t at = 0; at < (ptrdiff_t)rows * stack->width; at += stack->width)
        normalise(&stack->norm, work->x + at, stack->width, hidden + at);
}

// Applies the two convolutions and adds the positions. Rows are contiguous in memory, so a convolution of width 3 is a
// linear layer over overlapping windows of three rows.
static int embed_audio(Work *work, const Encoder *encoder, const Request *requests, int count) {
    const ptrdiff_t width = encoder->stack.width;
    ptrdiff_t rows = 0;
    for (const Request *r = requests; r < requests + count; rows += r->rows, r++) {
        float_linear(&encoder->conv1, (Rows){r->columns, encoder->conv1.inputs / 3}, 2 * r->rows + 1, work->inner);
        if (r->position == 0)  // before frame 0, the second convolution reads zeros
            for (int i = 0; i < width; i += LANES) STORE(work->inner + i, (Floats)0.0f);
        Quantising job = {work, &encoder->conv2, {work->inner, 2 * width}, NULL, true, rows};
        parallel_for(&work->team, quantise_rows, &job, r->rows);
    }
    multiply(work, &encoder->conv2, rows, work->x, WRITE);
    float *x = work->x;
    for (const Request *r = requests; r < requests + count; r++)
        for (ptrdiff_t i = r->position * width; i < (r->position + r->rows) * width; i += LANES, x += LANES)
            STORE(x, gelu(load(x)) + load(encoder->stack.positions + i));
    return rows;
}

// Runs the encoder. `hidden` receives the states of the kept rows.
EXPORT void ced_encode(Work *work, const Encoder *encoder, const Request *requests, int count, float *hidden) {
    uint64_t started = ticks();
    const Stack *stack = &encoder->stack;
    int rows = embed_audio(work, encoder, requests, count);
    for (int layer = 0; layer < stack->layers; layer++) {
        const Block *block = &stack->blocks[layer];
        // In the last layer, the look-ahead is needed only for its keys and values, so its rows are then dropped.
        Pass pass = {work, stack, &stack->attention, requests, count, layer, layer == stack->layers - 1};
        attend(pass, attend_self, &block->attention, rows);
        if (pass.only_kept) rows = keep_rows(pass, false);
        add_attended(work, &block->attention, rows);
        add_feed_forward(work, &block->feed_forward, rows);
    }
    final_norm(work, stack, rows, hidden);
    work->all_ticks += ticks() - started;
}

// Projects encoder states to the decoder's cross-attention keys and values, and stores them from `position` on.
EXPORT void ced_commit(Work *work, const Decoder *decoder, const float *hidden, int rows, const Cache *audio,
                       int position) {
    uint64_t started = ticks();
    const int heads = decoder->cross_attention.heads, size = decoder->cross_attention.size;
    for (int layer = 0; layer < decoder->stack.layers; layer++) {
        const Linear *projection = &decoder->stack.blocks[layer].audio_key_value;
        linear(work, projection, hidden, rows, NULL, false, work->inner, WRITE);
        for (int head = 0; head < heads; head++) {
            Rows keys = {work->inner + head * size, projection->outputs};
            store_head(*audio, layer, head, size, keys, heads * size, position, rows);
        }
    }
    work->all_ticks += ticks() - started;
}

// Runs the decoder on the `tokens` of all requests. `hidden` receives the kept rows' states, for the output layer.
EXPORT void ced_decode(Work *work, const Decoder *decoder, const Request *requests, int count, const int32_t *tokens,
                       float *hidden) {
    uint64_t started = ticks();
    const Stack *stack = &decoder->stack;
    const ptrdiff_t width = stack->width;
    int rows = 0;
    for (const Request *r = requests; r < requests + count; r++) {
        for (int position = r->position; position < r->position + r->rows; position++, rows++) {
            const Half *token = decoder->tokens + tokens[rows] * width;
            const float *position_row = stack->positions + position * width;
            for (int i = 0; i < width; i += LANES)
                STORE(work->x + rows * width + i, load_halves(token + i) + load(position_row + i));
        }
    }
    Pass pass = {work, stack, NULL, requests, count, 0, false};
    for (; pass.layer < stack->layers; pass.layer++) {
        const Block *block = &stack->blocks[pass.layer];
        pass.attention = &stack->attention;
        attend(pass, attend_self, &block->attention, rows);
        add_attended(work, &block->attention, rows);
        pass.attention = &decoder->cross_attention;
        attend(pass, attend_audio, &block->cross_attention, rows);
        add_attended(work, &block->cross_attention, rows);
        add_feed_forward(work, &block->feed_forward, rows);
    }
    final_norm(work, stack, keep_rows(pass, true), hidden);
    work->all_ticks += ticks() - started;
}

// Returns one of the registers that `cpuid` fills. Leaf -1 runs `xgetbv` instead, which says which vector registers the
// operating system saves.
#if defined(__x86_64__)
EXPORT uint32_t ced_cpuid(int leaf, int subleaf, int index) {
    uint32_t out[4] = {0};
    if (leaf < 0)
        __asm__("xgetbv" : "=a"(out[0]), "=d"(out[3]) : "c"(0));
    else
        __asm__("cpuid" : "=a"(out[0]), "=b"(out[1]), "=c"(out[2]), "=d"(out[3]) : "a"(leaf), "c"(subleaf));
    return out[index];
}
#endif

// Windows calls this function when it loads the library. It usually comes from the C runtime, which is not linked.
#if defined(_WIN32)
int DllMainCRTStartup(void) { return true; }
#endif
