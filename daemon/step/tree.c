#include "daemon/step/tree.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/step/watch.h"
#include "proto/base/io.h"
#include "proto/base/port.h"
#include "proto/base/program.h"
#include "proto/launch/check.h"
#include "proto/launch/leash.h"

enum {
    LONGEST_TICK_MS = 1000,
    /* Output that all children together may have waiting here. */
    CHILDREN_WINDOW = 2 * 1024 * 1024,
    LARGEST_WINDOW = 512 * 1024,
};

struct link *tree_link(const struct tree *tree, int way)
{
    return way == WAY_UP ? tree->parent : tree->children[way].link;
}

void tree_send_up(struct tree *tree, const Step__Message *message)
{
    link_send(tree->parent, message);
}

static void send_down(struct tree *tree, struct packet *packet)
{
    for (uint32_t i = 0; i < tree->child_count; i++)
        link_send_packet(tree->children[i].link, packet);
    packet_release(packet);
}

void tree_pass_down(struct tree *tree, const struct arrival *arrival)
{
    if (tree->child_count)
        send_down(tree, must(packet_copy(arrival->frame, arrival->frame_size)));
}

static void report(struct tree *tree, int status, const char *text, const struct tree_child *lost)
{
    Step__Failure failure = STEP__FAILURE__INIT;
    failure.status = (uint32_t)status;
    failure.text = (char *)text;
    failure.lost = lost != NULL;
    failure.station = lost ? lost->range.first : tree->range.first;
    tree_send_up(tree, STEP_MESSAGE(FAILURE, failure, &failure));
}

void tree_send_failure(struct tree *tree, int status, const char *text)
{
    report(tree, status, text, NULL);
}

static void forget_wiring(struct tree *tree)
{
    packet_release(tree->wiring);
    tree->wiring = NULL;
}

static void release_child(struct tree_child *child)
{
    link_close(child->link);
    free(child->host);
    free(child->contact);
    buffer_release(&child->late);
    *child = (struct tree_child){0};
}

void tree_drop_children(struct tree *tree)
{
    for (uint32_t i = 0; i < tree->child_count; i++)
        release_child(&tree->children[i]);
    free(tree->children);
    tree->children = NULL;
    tree->child_count = 0;
    forget_wiring(tree);
}

static void lose_parent(struct tree *tree)
{
    link_close(tree->parent);
    tree->parent = NULL;
    /* The root's parent is the CLI, which comes and goes. */
    if (tree->range.first != 0 || tree->unwired)
        tree_drop_children(tree);
    tree->unwired = 0;
    tree->handler.parent_lost(tree->handler.arg);
}

static void lose_child(struct tree_child *child, const char *cause)
{
    struct tree *tree = child->tree;
    if (!tree->busy) {
        /* Between launches the whole tree comes apart, and the next launch builds it anew. */
        tree_drop_children(tree);
        if (tree->range.first != 0 && tree->parent)
            lose_parent(tree);
        return;
    }
    struct error error;
    error_set(&error, "lost %s: %s", child->host, cause);
    link_close(child->link);
    child->link = NULL;
    child->awaited = false;
    forget_wiring(tree);
    report(tree, EXIT_OWN_FAILURE, error.text, child);
    tree->handler.child_lost(tree->handler.arg, (uint32_t)(child - tree->children));
}

static uint32_t tick_ms(const struct tree *tree)
{
    return tree->silence_ms / 8 < LONGEST_TICK_MS ? tree->silence_ms / 8 : LONGEST_TICK_MS;
}

static void pulse(struct tree *tree)
{
    Step__Pulse beat = STEP__PULSE__INIT;
    if (tree->children_busy)
        send_down(tree, must(packet_pack(STEP_MESSAGE(PULSE, pulse, &beat))));

    struct buffer late = {0};
    if (tree->awaited)
        buffer_append(&late, &tree->range.first, sizeof(uint32_t));
    for (uint32_t i = 0; i < tree->child_count; i++) {
        const struct tree_child *child = &tree->children[i];
        if (child->awaited && child->late.size)
            buffer_append(&late, child->late.data, child->late.size);
        else if (child->awaited)
            buffer_append(&late, &child->range.first, sizeof(uint32_t));
    }
    beat.awaited = (uint32_t *)(void *)late.data;
    beat.n_awaited = late.size / sizeof(uint32_t);
    /* The CLI doesn't time us, and may be stopped for days. */
    if (tree->range.first != 0 || beat.n_awaited)
        tree_send_up(tree, STEP_MESSAGE(PULSE, pulse, &beat));
    buffer_release(&late);
    tree->pulsed_at = io_now_ms();
}

void tree_stay_alive(struct tree *tree)
{
    if (io_now_ms() - tree->pulsed_at >= tick_ms(tree))
        pulse(tree);
}

/* Silence is counted in ticks, so the time that this step itself stood still is held against
 * nobody. */
static bool is_silent(const struct tree *tree, struct link *link)
{
    return link && link_count_silence(link) > tree->silence_ms / tick_ms(tree);
}

static void on_tick(void *arg)
{
    struct tree *tree = arg;
    if (tree->range.first != 0 && is_silent(tree, tree->parent)) {
        lose_parent(tree);
        return;
    }
    alarm_set(tree->ticker, tick_ms(tree));
    for (uint32_t i = 0; tree->children_busy && i < tree->child_count; i++) {
        if (!is_silent(tree, tree->children[i].link))
            continue;
        struct error cause;
        error_set(&cause, "no answer for %.3g s; if it is only slow, raise --node-timeout",
                  tree->silence_ms / 1000.0);
        lose_child(&tree->children[i], cause.text);
    }
    pulse(tree);
    tree->handler.ticked(tree->handler.arg);
}

static void become_busy(struct tree *tree)
{
    if (tree->busy)
        return;
    tree->busy = true;
    tree->pulsed_at = io_now_ms();
    alarm_set(tree->ticker, tick_ms(tree));
}

static void make_children_busy(struct tree *tree)
{
    for (uint32_t i = 0; !tree->children_busy && i < tree->child_count; i++)
        if (tree->children[i].link)
            link_forgive_silence(tree->children[i].link);
    tree->children_busy = true;
}

void tree_begin_job(struct tree *tree, const struct arrival *job)
{
    become_busy(tree);
    make_children_busy(tree);
    tree_pass_down(tree, job);
}

void tree_finish(struct tree *tree)
{
    if (tree->children_busy)
        send_down(tree, must(packet_pack(STEP_MESSAGE(FINISH, finish, true))));
    for (uint32_t i = 0; i < tree->child_count; i++) {
        tree->children[i].awaited = false;
        buffer_release(&tree->children[i].late);
    }
    if (tree->port_lock >= 0)
        close(tree->port_lock);
    tree->port_lock = -1;
    tree->port = 0;
    tree->busy = tree->children_busy = tree->awaited = false;
    alarm_cancel(tree->ticker);
}

static void answer_if_wired(struct tree *tree)
{
    if (tree->unwired)
        return;
    Step__Wired wired = STEP__WIRED__INIT;
    wired.port = tree->port;
    tree_send_up(tree, STEP_MESSAGE(WIRED, wired, &wired));
}

static void take_wired(struct tree_child *child, const Step__Wired *wired)
{
    if (!child->awaited || !child->tree->unwired)
        return;
    child->awaited = false;
    buffer_release(&child->late);
    if (wired->port)
        child->tree->port = wired->port;
    child->tree->unwired--;
    answer_if_wired(child->tree);
}

static void from_child(void *arg, const struct arrival *arrival)
{
    struct tree_child *child = arg;
    struct tree *tree = child->tree;
    const Step__Message *message = arrival->message;
    switch (message->body_case) {
    case STEP__MESSAGE__BODY_PULSE:
        buffer_release(&child->late);
        if (child->awaited)
            buffer_append(&child->late, message->pulse->awaited,
                          message->pulse->n_awaited * sizeof(uint32_t));
        break;
    case STEP__MESSAGE__BODY_WIRED:
        take_wired(child, message->wired);
        break;
    case STEP__MESSAGE__BODY_REFUSED:
        lose_child(child, message->refused);
        break;
    default:
        tree->handler.arrived(tree->handler.arg, (int)(child - tree->children), arrival);
    }
}

static void on_child_broke(void *arg, const char *cause)
{
    lose_child(arg, cause ? cause : "its rankenvd or rankenv-step has gone");
}

static void dial(struct tree_child *child, const Step__Station *station)
{
    static const struct link_handler handler = {from_child, on_child_broke};
    child->host = must_strdup(station->host);
    child->contact = must_strdup(station->contact);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        lose_child(child, "its parent is out of descriptors; lower --fanout");
        return;
    }
    /* If this fails the link is found broken. */
    leash_send(LEASH_FD, LEASH_DIAL, ends[1], station->contact);
    close(ends[1]);
    child->link = link_open(ends[0], &handler, child);
}

static void wire_child(struct tree *tree, uint32_t number, const Step__Wiring *wiring)
{
    struct tree_child *child = &tree->children[number];
    Step__Wiring part = *wiring;
    struct subtree range = subtree_child(tree->range, tree->fanout, number);
    part.first = range.first;
    part.stations += range.first - tree->range.first;
    part.n_stations = range.count;
    part.window = tree->child_window;

    if (!child->link || strcmp(child->contact, part.stations[0]->contact) != 0 ||
        strcmp(child->host, part.stations[0]->host) != 0)
        release_child(child);
    child->tree = tree;
    child->range = range;
    child->awaited = true;
    if (!child->link)
        dial(child, part.stations[0]);
    link_send(child->link, STEP_MESSAGE(WIRING, wiring, &part));
}

static void wire_children(struct tree *tree, const Step__Wiring *wiring)
{
    uint32_t count = subtree_children(tree->range, tree->fanout);
    if (count != tree->child_count) {
        tree_drop_children(tree);
        tree->children = must_calloc(count, sizeof *tree->children);
        tree->child_count = count;
    }
    uint32_t share = CHILDREN_WINDOW / (count ? count : 1);
    tree->child_window = share < LARGEST_WINDOW ? share : LARGEST_WINDOW;
    tree->unwired = count;
    make_children_busy(tree);
    for (uint32_t i = 0; i < count; i++)
        wire_child(tree, i, wiring);
}

static bool is_wired_so(const struct tree *tree, const struct arrival *arrival)
{
    const Step__Wiring *wiring = arrival->message->wiring;
    uint32_t offset = wiring->port_station - wiring->first;
    if (wiring->wants_port && offset > 0 && offset < wiring->n_stations)
        return false;
    return tree->wiring && tree->wiring->size == arrival->frame_size &&
           memcmp(tree->wiring->data, arrival->frame, arrival->frame_size) == 0;
}

static int wire(struct tree *tree, const struct arrival *arrival, struct error *error)
{
    const Step__Wiring *wiring = arrival->message->wiring;
    if (tree->busy)
        return error_set(error, "a step was asked for a second launch during its first");
    if (check_wiring(wiring, error) < 0)
        return -1;
    tree->range = (struct subtree){wiring->first, (uint32_t)wiring->n_stations};
    tree->fanout = wiring->fanout;
    tree->window = wiring->window;
    tree->silence_ms = wiring->silence_ms;
    become_busy(tree);
    if (wiring->wants_port && wiring->port_station == wiring->first) {
        int port = port_reserve(&tree->port_lock, error);
        if (port < 0)
            return error_set(error, "%s: %s", wiring->stations[0]->host, error->text);
        tree->port = (uint32_t)port;
    }
    if (!is_wired_so(tree, arrival)) {
        wire_children(tree, wiring);
        forget_wiring(tree);
        tree->wiring = must(packet_copy(arrival->frame, arrival->frame_size));
    }
    answer_if_wired(tree);
    return 0;
}

static void from_parent(void *arg, const struct arrival *arrival)
{
    struct tree *tree = arg;
    struct error error;
    if (arrival->message->body_case == STEP__MESSAGE__BODY_WIRING) {
        if (wire(tree, arrival, &error) < 0)
            tree_send_failure(tree, EXIT_OWN_FAILURE, error.text);
    } else if (arrival->message->body_case != STEP__MESSAGE__BODY_PULSE) {
        tree->handler.arrived(tree->handler.arg, WAY_UP, arrival);
    }
}

static void on_parent_broke(void *arg, const char *cause)
{
    lose_parent(arg);
}

void tree_take_parent(struct tree *tree, int stream)
{
    static const struct link_handler handler = {from_parent, on_parent_broke};
    tree->parent = link_open(stream, &handler, tree);
}

void tree_init(struct tree *tree, const struct tree_handler *handler)
{
    *tree = (struct tree){.handler = *handler, .port_lock = -1};
    tree->ticker = alarm_create(on_tick, tree);
}
