#include "daemon/step/stdio/output_relay.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/job/first_error.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    OWN_BACKLOG = 2 * STEP_CHUNK, /* of this node's output, waiting for credit */
    OWN = -1,
};

struct parcel {
    STAILQ_ENTRY(parcel) next;
    struct packet *packet;
    int from; /* a child, or OWN */
};

struct source {
    LIST_ENTRY(source) all;
    STAILQ_ENTRY(source) next_paused;
    struct relay *relay;
    struct watch *watch;
    int fd;
    int file;
    uint32_t rank;
    bool is_error;
    bool paused;
};

struct relay {
    struct job *job;
    STAILQ_HEAD(, parcel) parcels;
    LIST_HEAD(, source) sources;
    STAILQ_HEAD(, source) paused; /* each gets its turn */
    size_t own_waiting;
    size_t own_total;
    size_t in_flight;
    size_t *owed; /* credit, to each child */
    bool draining;
};

struct relay *relay_create(struct job *job)
{
    struct relay *relay = xcalloc(1, sizeof *relay);
    relay->job = job;
    relay->owed = xcalloc(job->tree->child_count, sizeof *relay->owed);
    STAILQ_INIT(&relay->parcels);
    STAILQ_INIT(&relay->paused);
    return relay;
}

static void free_source(struct source *source)
{
    watch_destroy(source->watch);
    close(source->fd);
    if (source->file >= 0)
        close(source->file);
    free(source);
}

void relay_destroy(struct relay *relay)
{
    for (struct source *source = LIST_FIRST(&relay->sources), *next; source; source = next) {
        next = LIST_NEXT(source, all);
        free_source(source);
    }
    for (struct parcel *parcel; (parcel = STAILQ_FIRST(&relay->parcels));) {
        STAILQ_REMOVE_HEAD(&relay->parcels, next);
        packet_release(parcel->packet);
        free(parcel);
    }
    free(relay->owed);
    free(relay);
}

static void repay(struct relay *relay, int child, size_t bytes)
{
    const struct tree *tree = relay->job->tree;
    relay->owed[child] += bytes;
    if (relay->owed[child] < tree->child_window / 2)
        return;
    link_send(tree_link(tree, child), STEP_MESSAGE(CREDIT, credit, (uint32_t)relay->owed[child]));
    relay->owed[child] = 0;
}

static void send_parcels(struct relay *relay)
{
    const struct tree *tree = relay->job->tree;
    struct parcel *parcel;
    while (relay->in_flight < tree->window && (parcel = STAILQ_FIRST(&relay->parcels))) {
        STAILQ_REMOVE_HEAD(&relay->parcels, next);
        link_send_packet(tree->parent, parcel->packet);
        relay->in_flight += parcel->packet->size;
        if (parcel->from == OWN)
            relay->own_waiting -= parcel->packet->size;
        else
            repay(relay, parcel->from, parcel->packet->size);
        packet_release(parcel->packet);
        free(parcel);
    }
}

static void enqueue(struct relay *relay, struct packet *packet, int from)
{
    struct parcel *parcel = xcalloc(1, sizeof *parcel);
    *parcel = (struct parcel){.packet = check_oom(packet), .from = from};
    STAILQ_INSERT_TAIL(&relay->parcels, parcel, next);
    if (from == OWN) {
        relay->own_waiting += packet->size;
        relay->own_total += packet->size;
    }
    send_parcels(relay);
}

void relay_add_output(struct relay *relay, Step__Output *output)
{
    enqueue(relay, packet_pack(STEP_MESSAGE(OUTPUT, output, output)), OWN);
}

void relay_take_output(struct relay *relay, uint32_t child, const struct arrival *arrival)
{
    enqueue(relay, packet_copy(arrival->frame, arrival->frame_size), (int)child);
}

static void pause_source(struct source *source)
{
    watch_for(source->watch, 0);
    source->paused = true;
    STAILQ_INSERT_TAIL(&source->relay->paused, source, next_paused);
}

static void read_source(struct source *source)
{
    uint8_t chunk[STEP_CHUNK];
    ssize_t got = read(source->fd, chunk, sizeof chunk);
    if (got == 0 || (got < 0 && (errno != EAGAIN || source->relay->draining))) {
        LIST_REMOVE(source, all);
        free_source(source);
        return;
    }
    if (got > 0 && source->file >= 0) {
        if (io_write_all(source->file, chunk, (size_t)got) < 0)
            blame_failure(source->relay->job, EXIT_OWN_FAILURE,
                          "can't write the output of rank %u: %s", source->rank, strerror(errno));
    } else if (got > 0) {
        Step__Output output = STEP__OUTPUT__INIT;
        output.rank = source->rank;
        output.is_error = source->is_error;
        output.data = BYTES(chunk, (size_t)got);
        relay_add_output(source->relay, &output);
    }
    if (source->relay->draining)
        pause_source(source);
    else
        watch_for(source->watch, UV_READABLE);
}

static void resume_sources(struct relay *relay)
{
    struct source *source;
    while (relay->own_waiting < OWN_BACKLOG && (source = STAILQ_FIRST(&relay->paused))) {
        STAILQ_REMOVE_HEAD(&relay->paused, next_paused);
        source->paused = false;
        read_source(source);
    }
}

static void on_readable(void *arg, int events)
{
    struct source *source = arg;
    if (source->relay->own_waiting >= OWN_BACKLOG)
        pause_source(source);
    else
        read_source(source);
}

void relay_add_pipe(struct relay *relay, int fd, uint32_t rank, bool is_error, int file)
{
    struct source *source = xcalloc(1, sizeof *source);
    *source =
        (struct source){.relay = relay, .fd = fd, .file = file, .rank = rank, .is_error = is_error};
    source->watch = watch_create(fd, on_readable, source);
    watch_for(source->watch, UV_READABLE);
    LIST_INSERT_HEAD(&relay->sources, source, all);
}

void relay_take_credit(struct relay *relay, uint32_t bytes)
{
    relay->in_flight -= bytes < relay->in_flight ? bytes : relay->in_flight;
    send_parcels(relay);
    resume_sources(relay);
    job_check_done(relay->job);
}

bool relay_has_writers(const struct relay *relay)
{
    const struct source *source;
    LIST_FOREACH(source, &relay->sources, all)
    {
        struct pollfd state = {.fd = source->fd};
        if (poll(&state, 1, 0) <= 0 || !(state.revents & POLLHUP))
            return true;
    }
    return false;
}

bool relay_is_held_up(const struct relay *relay)
{
    return !STAILQ_EMPTY(&relay->paused);
}

size_t relay_own_total(const struct relay *relay)
{
    return relay->own_total;
}

void relay_drain(struct relay *relay)
{
    relay->draining = true;
    struct source *source;
    LIST_FOREACH(source, &relay->sources, all)
    {
        if (!source->paused)
            pause_source(source);
    }
    resume_sources(relay);
}

bool relay_is_empty(const struct relay *relay)
{
    return STAILQ_EMPTY(&relay->parcels) && LIST_EMPTY(&relay->sources);
}
