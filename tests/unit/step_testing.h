/* One step on the real loop, with the test playing its daemon, its parent and its children over
 * socket pairs. No rank is started and no PMIx server runs.
 *
 * The step is one node of a tree in which all the nodes after it are its children. Tree node N is
 * the host "nN". Include this after cmocka.h. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/driver.h"
#include "daemon/step/overlay/heartbeat.h"
#include "proto/step/control_socket.h"
#include "proto/util/text.h"

enum {
    MAX_NODES = 4,
    /* The tests tick by hand, so the real ticks do nothing. These are 1000 ms each. */
    IDLE_TIMEOUT_MS = 12000,
    /* Enough for the longest chain of events that one message sets off. */
    LOOP_TURNS = 8,
};

struct fixture {
    struct overlay overlay;
    struct job *job;
    int control[2]; /* the daemon's end, and the step's */
    struct channel parent;
    struct channel children[MAX_NODES];
    unsigned parents_lost;
    unsigned children_lost;
    struct arena arena; /* for the messages that the test has received */

    /* What the parent sends, for a test to change before that. */
    char hosts[MAX_NODES][4];
    Step__TreeNode nodes[MAX_NODES];
    Step__TreeNode *node_list[MAX_NODES];
    Step__Overlay shape;
    char *host_list[MAX_NODES];
    uint32_t counts[MAX_NODES];
    Step__App app;
    Step__App *app_list[1];
    Step__Shim shim;
    Step__Job spec;
};

#define EXPECT(fixture, channel, KIND) expect_message(fixture, channel, STEP__MESSAGE__BODY_##KIND)

static inline void turn_loop(void)
{
    for (int i = 0; i < LOOP_TURNS; i++)
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}

/* Sends the step a message, and lets it act on that. */
static inline void send_message(struct channel *channel, const Step__Message *message)
{
    struct packet *packet = packet_pack(message);
    assert_int_equal(channel_queue(channel, packet), 0);
    packet_release(packet);
    while (channel_flush(channel))
        turn_loop();
    turn_loop();
}

/* Returns NULL if the step has sent nothing more. */
static inline Step__Message *next_message(struct fixture *f, struct channel *channel)
{
    struct channel_message received;
    struct error error;
    for (int i = 0; i < LOOP_TURNS; i++) {
        int found = channel_next(channel, &f->arena, &received, &error);
        assert_true(found >= 0);
        if (found)
            return received.message;
        turn_loop();
        channel_read(channel);
    }
    return NULL;
}

static inline Step__Message *expect_message(struct fixture *f, struct channel *channel,
                                            Step__Message__BodyCase kind)
{
    Step__Message *message = next_message(f, channel);
    if (!message) {
        fail_msg("message %d didn't come", kind);
        abort();
    }
    assert_int_equal(message->body_case, kind);
    return message;
}

static inline void expect_nothing(struct fixture *f, struct channel *channel)
{
    const Step__Message *message = next_message(f, channel);
    if (message)
        fail_msg("message %d came", message->body_case);
}

static inline void expect_closed(struct fixture *f, struct channel *channel)
{
    expect_nothing(f, channel);
    assert_int_equal(channel_read(channel), -1);
}

static inline void hang_up(struct channel *channel)
{
    if (channel->fd > 0)
        channel_release(channel);
    *channel = (struct channel){0};
    turn_loop();
}

/* Routes messages as the step's main.c does. */
static inline void on_step_message(void *arg, int from, const struct channel_message *received)
{
    struct fixture *f = arg;
    struct error error;
    switch (received->message->body_case) {
    case STEP__MESSAGE__BODY_OVERLAY:
        overlay_build(&f->overlay, received);
        break;
    case STEP__MESSAGE__BODY_OVERLAY_READY:
        overlay_handle_ready(&f->overlay.children[from], received->message->overlay_ready);
        break;
    case STEP__MESSAGE__BODY_HEARTBEAT:
        if (from != ROUTE_UP)
            heartbeat_handle(&f->overlay.children[from], received->message->heartbeat);
        break;
    case STEP__MESSAGE__BODY_JOB:
        f->job = driver_create_job(&f->overlay, received, "/nonexistent", &error);
        assert_non_null(f->job);
        overlay_engage_children(&f->overlay, received);
        break;
    default:
        driver_handle_message(f->job, from, received);
        break;
    }
}

static inline void on_step_lost_child(void *arg, uint32_t child)
{
    struct fixture *f = arg;
    f->children_lost++;
    if (f->job)
        driver_handle_lost_child(f->job, child);
}

static inline void on_step_lost_parent(void *arg)
{
    struct fixture *f = arg;
    f->parents_lost++;
    overlay_finish(&f->overlay);
}

static inline void on_step_tick(void *arg)
{
}

static inline void connect_parent(struct fixture *f)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    f->parent.fd = ends[0];
    overlay_attach_parent(&f->overlay, ends[1]);
}

/* Makes the step tree node `first` of `total`, in a job with one rank on each. */
static inline void describe_launch(struct fixture *f, uint32_t first, uint32_t total)
{
    for (uint32_t i = 0; i < total; i++) {
        snprintf(f->hosts[i], sizeof f->hosts[i], "n%c", '0' + i);
        step__tree_node__init(&f->nodes[i]);
        f->nodes[i].host = f->hosts[i];
        f->nodes[i].contact = f->hosts[i];
        f->node_list[i] = &f->nodes[i];
        f->host_list[i] = f->hosts[i];
        f->counts[i] = 1;
    }
    step__overlay__init(&f->shape);
    f->shape.first = first;
    f->shape.tree_nodes = f->node_list + first;
    f->shape.n_tree_nodes = total - first;
    f->shape.fanout = MAX_NODES;
    f->shape.idle_timeout_ms = IDLE_TIMEOUT_MS;
    f->shape.window = 1024 * 1024;

    step__app__init(&f->app);
    f->app.size = total;
    f->app.argv = BYTES("true", sizeof "true");
    f->app_list[0] = &f->app;
    step__shim__init(&f->shim);
    step__job__init(&f->spec);
    f->spec.name = "job";
    f->spec.hosts = f->host_list;
    f->spec.n_hosts = total;
    f->spec.counts = f->counts;
    f->spec.n_counts = total;
    f->spec.apps = f->app_list;
    f->spec.n_apps = 1;
    f->spec.shim = &f->shim;
    f->spec.idle_timeout_ms = IDLE_TIMEOUT_MS;
}

/* Makes the step a root with no ranks of its own, and two children that have ranks 0 and 1. */
static inline void describe_bare_root(struct fixture *f)
{
    describe_launch(f, 0, 3);
    f->spec.hosts++;
    f->spec.n_hosts = 2;
    f->spec.n_counts = 2;
    f->spec.head_node = 2;
    f->app.size = 2;
}

/* Takes the streams that the step has asked its daemon to connect, and returns how many. */
static inline unsigned accept_dials(struct fixture *f)
{
    unsigned count = 0;
    struct control_socket_note note;
    while (control_socket_receive(f->control[0], &note) > 0) {
        assert_int_equal(note.kind, CONTROL_SOCKET_DIAL);
        struct channel *child = &f->children[note.contact[1] - '0' - f->shape.first - 1];
        hang_up(child);
        child->fd = note.stream;
        count++;
    }
    return count;
}

/* Returns how many children the step dials. */
static inline unsigned send_overlay(struct fixture *f)
{
    send_message(&f->parent, STEP_MESSAGE(OVERLAY, overlay, &f->shape));
    return accept_dials(f);
}

static inline void send_overlay_ready(struct channel *child, uint32_t port)
{
    Step__OverlayReady ready = STEP__OVERLAY_READY__INIT;
    ready.port = port;
    send_message(child, STEP_MESSAGE(OVERLAY_READY, overlay_ready, &ready));
}

static inline void build_overlay(struct fixture *f)
{
    send_overlay(f);
    for (uint32_t i = 0; i < f->overlay.child_count; i++) {
        EXPECT(f, &f->children[i], OVERLAY);
        send_overlay_ready(&f->children[i], 0);
    }
    EXPECT(f, &f->parent, OVERLAY_READY);
}

/* Gives the step its job, but doesn't start it. */
static inline void create_job(struct fixture *f)
{
    build_overlay(f);
    send_message(&f->parent, STEP_MESSAGE(JOB, job, &f->spec));
    for (uint32_t i = 0; i < f->overlay.child_count; i++)
        EXPECT(f, &f->children[i], JOB);
}

/* The step takes its ranks to be running. They have no pids, so no signal goes anywhere. */
static inline void create_running_job(struct fixture *f)
{
    create_job(f);
    f->job->running = f->job->rank_count;
}

static inline void send_done(struct channel *child, bool is_spent)
{
    Step__Done done = STEP__DONE__INIT;
    done.must_restart = is_spent;
    send_message(child, STEP_MESSAGE(DONE, done, &done));
}

static inline void send_failure(struct channel *child, Step__Fault fault, const char *text)
{
    Step__Failure failure = STEP__FAILURE__INIT;
    failure.fault = fault;
    failure.status = 1;
    failure.text = (char *)text;
    send_message(child, STEP_MESSAGE(FAILURE, failure, &failure));
}

static inline const Step__Failure *expect_failure(struct fixture *f, const char *text)
{
    const Step__Failure *failure = EXPECT(f, &f->parent, FAILURE)->failure;
    assert_string_equal(failure->text, text);
    return failure;
}

static inline void assert_bytes_equal(ProtobufCBinaryData bytes, const char *text)
{
    assert_int_equal(bytes.len, strlen(text));
    assert_memory_equal(bytes.data, text, bytes.len);
}

static inline int set_up_step(void **state)
{
    struct fixture *f = calloc(1, sizeof *f);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, f->control), 0);
    struct overlay_handler handler = {on_step_message, on_step_lost_child, on_step_lost_parent,
                                      on_step_tick, f};
    overlay_init(&f->overlay, f->control[1], &handler);
    connect_parent(f);
    *state = f;
    return 0;
}

static inline int tear_down_step(void **state)
{
    struct fixture *f = *state;
    driver_destroy_job(f->job);
    overlay_release(&f->overlay);
    hang_up(&f->parent);
    for (int i = 0; i < MAX_NODES; i++)
        hang_up(&f->children[i]);
    close(f->control[0]);
    close(f->control[1]);
    arena_release(&f->arena);
    free(f);
    return 0;
}

#define STEP_TEST(name) cmocka_unit_test_setup_teardown(name, set_up_step, tear_down_step)
