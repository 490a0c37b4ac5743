#include "tests/bench/simulation/events.h"

#include "proto/util/program.h"

static struct buffer storage; /* a binary heap */

void events_add(struct future future)
{
    size_t at = storage.size / sizeof future;
    check_oom(buffer_extend(&storage, sizeof future));
    struct future *heap = (void *)storage.data;
    for (; at > 0 && heap[(at - 1) / 2].time > future.time; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = future;
}

bool events_next(struct future *future)
{
    struct future *heap = (void *)storage.data;
    size_t count = storage.size / sizeof *future;
    if (count == 0)
        return false;
    *future = heap[0];
    struct future last = heap[--count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].time < heap[child].time;
        if (heap[child].time >= last.time)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    buffer_truncate(&storage, count * sizeof last);
    return true;
}
