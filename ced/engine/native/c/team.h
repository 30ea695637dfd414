// A parallel loop. Python owns the threads. The *leader* makes a call, and the *helpers* run `ced_help` meanwhile.
//
// The leader works too, and waits only for pieces that a helper has begun. So a helper that starts late delays nothing.
#pragma once

#include <stdatomic.h>

#include "vectors.h"

typedef void Task(const void *job, int start, int stop);

typedef struct {
    int threads;
    atomic_int is_over, unclaimed, unfinished;  // Python sets `is_over` after the call. The others count pieces
    int count, pieces;                          // the current loop's length, and how many pieces it is split into
    Task *task;
    const void *job;
} Team;

static void take_pieces(Team *team) {
    for (int left = team->unclaimed; left; left = team->unclaimed) {
        if (!atomic_compare_exchange_weak(&team->unclaimed, &left, left - 1)) continue;
        int64_t piece = team->pieces - left;
        team->task(team->job, piece * team->count / team->pieces, (piece + 1) * team->count / team->pieces);
        team->unfinished--;
    }
}

// Runs `task` over the range 0 to `count`, split into pieces for the threads. Pieces must write to separate memory.
static void parallel_for(Team *team, Task *task, const void *job, int count) {
    if (team->threads == 1) {
        task(job, 0, count);
        return;
    }
    team->task = task, team->job = job, team->count = count;
    team->unfinished = team->pieces = min_int(count, 2 * team->threads);
    team->unclaimed = team->pieces;  // this store comes last, because it lets the helpers start
    take_pieces(team);
    while (team->unfinished) spin_pause();
}

EXPORT void ced_help(Team *team) {
    for (; !team->is_over; spin_pause()) take_pieces(team);
}
