/* Runs proto/hosts/probe.c on the step's loop. */
#include "daemon/step/overlay/root_address.h"

#include "daemon/step/base/loop.h"
#include "proto/hosts/probe.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

struct root_address {
    struct overlay *overlay;
    struct probe probe;
    /* These are used only in the step of rank 0. */
    struct probe_listener *listener;
    struct loop_watch *watch;
    struct loop_timer *deadline;
};

void root_address_stop(struct root_address *search)
{
    loop_timer_stop(search->deadline);
    loop_watch_destroy(search->watch);
    search->watch = NULL;
    probe_listener_destroy(search->listener);
    search->listener = NULL;
    probe_release(&search->probe);
}

static void try_to_choose(void *arg)
{
    struct root_address *search = arg;
    struct error error;
    const char *address;
    int chosen = probe_choose(search->listener, &address, &error);
    if (chosen == 0) {
        int64_t left_ms = search->listener->deadline_ms - io_now_ms();
        loop_timer_start(search->deadline, left_ms > 0 ? (uint64_t)left_ms : 0);
        return;
    }
    if (chosen > 0)
        overlay_send_up(search->overlay, STEP_MESSAGE(ROOT_ADDR, root_addr, (char *)address));
    else
        overlay_send_failure(search->overlay, error.text);
    root_address_stop(search);
}

static void on_connection(void *search, int events)
{
    try_to_choose(search);
}

struct root_address *root_address_create(struct overlay *overlay)
{
    struct root_address *search = xcalloc(1, sizeof *search);
    search->overlay = overlay;
    search->deadline = loop_timer_create(try_to_choose, search);
    return search;
}

static void start_listening(struct root_address *search)
{
    struct error error;
    search->listener = probe_listen(&error);
    if (!search->listener) {
        overlay_send_failure(search->overlay, error.text);
        return;
    }
    Step__Offer offer = STEP__OFFER__INIT;
    offer.addresses = search->listener->offer;
    offer.port = search->listener->port;
    overlay_send_up(search->overlay, STEP_MESSAGE(OFFER, offer, &offer));
}

static void await_probes(struct root_address *search, const Step__Offer *offer)
{
    if (search->watch)
        return;
    probe_expect(search->listener, offer->probers, search->overlay->idle_timeout_ms);
    search->watch = loop_watch_create(search->listener->fd, on_connection, search);
    loop_watch_set(search->watch, UV_READABLE);
    try_to_choose(search);
}

static void handle_offer(struct root_address *search, const Step__Offer *offer)
{
    if (search->listener)
        await_probes(search, offer);
    else if (!overlay_is_root(search->overlay) || offer->head_has_ranks)
        probe_start(&search->probe, offer->addresses, (uint16_t)offer->port);
}

void root_address_handle(struct root_address *search, const struct channel_message *received)
{
    const Step__Message *message = received->message;
    overlay_engage_children(search->overlay, received);
    if (message->body_case == STEP__MESSAGE__BODY_OFFER) {
        handle_offer(search, message->offer);
        return;
    }
    root_address_stop(search);
    if (message->listen == search->overlay->range.first)
        start_listening(search);
}
