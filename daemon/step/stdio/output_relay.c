/* Output waits in one queue, already packed. Credit is counted in the bytes of whole frames. */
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
    /* No pipe is read while this much of this node's output waits for credit. */
    MAX_OWN_QUEUED = 2 * STEP_CHUNK,
};

struct queued_output {
    STAILQ_ENTRY(queued_output) next;
    struct packet *packet;
    int from; /* a child's index, or ROUTE_HERE */
};

struct output_pipe {
    LIST_ENTRY(output_pipe) all;
    STAILQ_ENTRY(output_pipe) next_paused;
    struct output_relay *relay;
    struct loop_watch *watch;
    int fd;
    int file; /* or -1 */
    uint32_t rank;
    bool is_error;
    bool is_paused;
};

struct output_relay {
    struct job *job;
    STAILQ_HEAD(, queued_output) queue;
    LIST_HEAD(, output_pipe) pipes;
    STAILQ_HEAD(, output_pipe) paused; /* they are resumed in turn, so that no rank starves */
    size_t own_queued;
    size_t own_total;
    size_t in_flight;    /* sent to the parent, and not yet credited */
    size_t *credit_owed; /* to each child */
    bool is_draining;
};

struct output_relay *output_relay_create(struct job *job)
{
    struct output_relay *relay = xcalloc(1, sizeof *relay);
    relay->job = job;
    relay->credit_owed = xcalloc(job->overlay->child_count, sizeof *relay->credit_owed);
    STAILQ_INIT(&relay->queue);
    STAILQ_INIT(&relay->paused);
    return relay;
}

static void free_pipe(struct output_pipe *source)
{
    loop_watch_destroy(source->watch);
    close(source->fd);
    if (source->file >= 0)
        close(source->file);
    free(source);
}

static void drop_first_queued(struct output_relay *relay)
{
    struct queued_output *queued = STAILQ_FIRST(&relay->queue);
    STAILQ_REMOVE_HEAD(&relay->queue, next);
    packet_release(queued->packet);
    free(queued);
}

void output_relay_destroy(struct output_relay *relay)
{
    struct output_pipe *source = LIST_FIRST(&relay->pipes);
    while (source) {
        struct output_pipe *next = LIST_NEXT(source, all);
        free_pipe(source);
        source = next;
    }
    while (!STAILQ_EMPTY(&relay->queue))
        drop_first_queued(relay);
    free(relay->credit_owed);
    free(relay);
}

/* Credit is given half a window at a time, to save messages. */
static void credit_child(struct output_relay *relay, int child, size_t bytes)
{
    struct overlay *overlay = relay->job->overlay;
    size_t *owed = &relay->credit_owed[child];
    *owed += bytes;
    if (*owed < overlay->child_window / 2)
        return;
    overlay_send(overlay, child, STEP_MESSAGE(CREDIT, credit, (uint32_t)*owed));
    *owed = 0;
}

static void send_queued(struct output_relay *relay)
{
    const struct overlay *overlay = relay->job->overlay;
    while (relay->in_flight < overlay->window && !STAILQ_EMPTY(&relay->queue)) {
        const struct queued_output *queued = STAILQ_FIRST(&relay->queue);
        size_t size = queued->packet->size;
        peer_send_packet(overlay->parent, queued->packet);
        relay->in_flight += size;
        if (queued->from == ROUTE_HERE)
            relay->own_queued -= size;
        else
            credit_child(relay, queued->from, size);
        drop_first_queued(relay);
    }
}

/* Takes the packet. */
static void enqueue_packet(struct output_relay *relay, struct packet *packet, int from)
{
    struct queued_output *queued = xcalloc(1, sizeof *queued);
    *queued = (struct queued_output){.packet = packet, .from = from};
    STAILQ_INSERT_TAIL(&relay->queue, queued, next);
    send_queued(relay);
}

void output_relay_send(struct output_relay *relay, Step__Output *output)
{
    struct packet *packet = check_oom(packet_pack(STEP_MESSAGE(OUTPUT, output, output)));
    relay->own_queued += packet->size;
    relay->own_total += packet->size;
    enqueue_packet(relay, packet, ROUTE_HERE);
}

void output_relay_handle_output(struct output_relay *relay, uint32_t child,
                                const struct channel_message *received)
{
    enqueue_packet(relay, check_oom(packet_copy(received->frame, received->frame_size)),
                   (int)child);
}

static void pause_pipe(struct output_pipe *source)
{
    loop_watch_set(source->watch, 0);
    source->is_paused = true;
    STAILQ_INSERT_TAIL(&source->relay->paused, source, next_paused);
}

static void forward_chunk(const struct output_pipe *source, uint8_t *chunk, size_t size)
{
    if (source->file >= 0) {
        if (io_write_all(source->file, chunk, size) < 0)
            first_error_report(source->relay->job, EXIT_OWN_FAILURE,
                               "can't write the output of rank %u: %s", source->rank,
                               strerror(errno));
        return;
    }
    Step__Output output = STEP__OUTPUT__INIT;
    output.rank = source->rank;
    output.is_error = source->is_error;
    output.data = BYTES(chunk, size);
    output_relay_send(source->relay, &output);
}

/* Reads once, and frees the pipe if that was its end. */
static void read_pipe(struct output_pipe *source)
{
    bool is_draining = source->relay->is_draining;
    uint8_t chunk[STEP_CHUNK];
    ssize_t got = read(source->fd, chunk, sizeof chunk);
    bool may_get_more = got < 0 && errno == EAGAIN && !is_draining;
    if (got <= 0 && !may_get_more) {
        LIST_REMOVE(source, all);
        free_pipe(source);
        return;
    }
    if (got > 0)
        forward_chunk(source, chunk, (size_t)got);
    /* An empty pipe may never become readable, so while draining they are all read in turn. */
    if (is_draining)
        pause_pipe(source);
    else
        loop_watch_set(source->watch, UV_READABLE);
}

static void resume_pipes(struct output_relay *relay)
{
    while (relay->own_queued < MAX_OWN_QUEUED && !STAILQ_EMPTY(&relay->paused)) {
        struct output_pipe *source = STAILQ_FIRST(&relay->paused);
        STAILQ_REMOVE_HEAD(&relay->paused, next_paused);
        source->is_paused = false;
        read_pipe(source);
    }
}

static void on_pipe_readable(void *arg, int events)
{
    struct output_pipe *source = arg;
    if (source->relay->own_queued >= MAX_OWN_QUEUED)
        pause_pipe(source);
    else
        read_pipe(source);
}

void output_relay_add_pipe(struct output_relay *relay, int fd, uint32_t rank, bool is_error,
                           int file)
{
    struct output_pipe *source = xcalloc(1, sizeof *source);
    *source = (struct output_pipe){
        .relay = relay, .fd = fd, .file = file, .rank = rank, .is_error = is_error};
    source->watch = loop_watch_create(fd, on_pipe_readable, source);
    loop_watch_set(source->watch, UV_READABLE);
    LIST_INSERT_HEAD(&relay->pipes, source, all);
}

void output_relay_handle_credit(struct output_relay *relay, uint32_t bytes)
{
    relay->in_flight -= bytes < relay->in_flight ? bytes : relay->in_flight;
    send_queued(relay);
    resume_pipes(relay);
}

bool output_relay_has_writers(const struct output_relay *relay)
{
    const struct output_pipe *source;
    LIST_FOREACH(source, &relay->pipes, all)
    {
        struct pollfd state = {.fd = source->fd};
        if (poll(&state, 1, 0) <= 0 || !(state.revents & POLLHUP))
            return true;
    }
    return false;
}

bool output_relay_is_throttled(const struct output_relay *relay)
{
    return !STAILQ_EMPTY(&relay->paused);
}

size_t output_relay_own_total(const struct output_relay *relay)
{
    return relay->own_total;
}

void output_relay_drain(struct output_relay *relay)
{
    relay->is_draining = true;
    struct output_pipe *source;
    LIST_FOREACH(source, &relay->pipes, all)
    {
        if (!source->is_paused)
            pause_pipe(source);
    }
    resume_pipes(relay);
}

bool output_relay_is_empty(const struct output_relay *relay)
{
    return STAILQ_EMPTY(&relay->queue) && LIST_EMPTY(&relay->pipes);
}
