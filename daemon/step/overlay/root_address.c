#include "daemon/step/overlay/root_address.h"

#include "daemon/step/base/loop.h"
#include "proto/hosts/probe.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

struct root_address {
    struct tree *tree;
    struct probe probe;
    /* Only in the step of rank 0. */
    struct probe_listener *listener;
    struct watch *watch;
    struct alarm *alarm;
};

void root_address_stop(struct root_address *search)
{
    alarm_cancel(search->alarm);
    watch_destroy(search->watch);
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
        int64_t left = search->listener->deadline_ms - io_now_ms();
        alarm_set(search->alarm, left > 0 ? (uint64_t)left : 0);
        return;
    }
    if (chosen > 0)
        tree_send_up(search->tree, STEP_MESSAGE(ROOT_ADDR, root_addr, (char *)address));
    else
        tree_send_failure(search->tree, EXIT_OWN_FAILURE, error.text);
    root_address_stop(search);
}

static void on_connection(void *search, int events)
{
    try_to_choose(search);
}

struct root_address *root_address_create(struct tree *tree)
{
    struct root_address *search = xcalloc(1, sizeof *search);
    search->tree = tree;
    search->alarm = alarm_create(try_to_choose, search);
    return search;
}

static void start_listening(struct root_address *search)
{
    struct error error;
    search->listener = probe_listen(&error);
    if (!search->listener) {
        tree_send_failure(search->tree, EXIT_OWN_FAILURE, error.text);
        return;
    }
    Step__Offer offer = STEP__OFFER__INIT;
    offer.addresses = search->listener->offer;
    offer.port = search->listener->port;
    tree_send_up(search->tree, STEP_MESSAGE(OFFER, offer, &offer));
}

static void take_offer(struct root_address *search, const Step__Offer *offer)
{
    if (!search->listener) {
        if (search->tree->range.first != 0 || offer->head_has_ranks)
            probe_start(&search->probe, offer->addresses, (uint16_t)offer->port);
        return;
    }
    if (search->watch)
        return;
    probe_expect(search->listener, offer->probers, search->tree->idle_timeout_ms);
    search->watch = watch_create(search->listener->fd, on_connection, search);
    watch_for(search->watch, UV_READABLE);
    try_to_choose(search);
}

void root_address_take(struct root_address *search, const struct arrival *arrival)
{
    const Step__Message *message = arrival->message;
    tree_engage(search->tree, arrival);
    if (message->body_case == STEP__MESSAGE__BODY_OFFER) {
        take_offer(search, message->offer);
        return;
    }
    root_address_stop(search);
    if (message->listen == search->tree->range.first)
        start_listening(search);
}
