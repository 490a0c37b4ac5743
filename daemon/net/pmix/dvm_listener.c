/* A dialler may die with a token, and the only way to see that one is still on offer is to take it.
 * So a check takes each token and offers it again, or a new one if it has gone. */
#include "daemon/net/pmix/dvm_listener.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/ticket.h"

#define REQUEST_KEY_PREFIX "rankenv.request."

enum {
    CHECK_DELAY_MS = 1000,
    /* Checks are otherwise rare, because PRRTE 3.0 leaks some memory for each value published. */
    IDLE_CHECK_INTERVAL_MS = 10 * 60 * 1000,
};

/* It outlives its place in the slot, since the dialler that has its token may only be slow. */
struct awaited_request {
    struct slot *slot;
    struct dvm_kvs_lookup lookup;
};

struct slot {
    struct dvm_listener *listener;
    struct awaited_request *request; /* the one whose token was offered last, or NULL */
    struct dvm_kvs_lookup check;     /* its key is the token's */
    bool checking;
};

struct dvm_listener {
    struct dvm_kvs *kvs;
    dvm_connect_handler *handler;
    struct slot slots[DVM_LISTENER_SLOTS];
    struct event *check_timer;
    bool check_is_near;
};

void dvm_listener_token_key(const char *id, uint32_t slot, char key[DVM_KVS_KEY_SIZE])
{
    snprintf(key, DVM_KVS_KEY_SIZE, "rankenv.token.%s.%" PRIu32, id, slot);
}

bool dvm_listener_read_token(const uint8_t *token, size_t size, char key[DVM_KVS_KEY_SIZE])
{
    if (size != strlen(REQUEST_KEY_PREFIX) + MAP_ID_LENGTH)
        return false;
    memcpy(key, token, size);
    key[size] = '\0';
    const char *id = text_after(key, REQUEST_KEY_PREFIX);
    return id && strspn(id, "0123456789abcdef") == MAP_ID_LENGTH;
}

static void on_request(void *arg, const uint8_t *bytes, size_t size);

/* If this fails, the slot stays empty until the next check. */
static void offer_new_token(struct slot *slot)
{
    struct error ignored;
    char id[MAP_ID_LENGTH + 1];
    struct dvm_kvs *kvs = slot->listener->kvs;
    slot->request = NULL;
    if (ticket_new_id(id, &ignored) < 0)
        return;
    struct awaited_request *request = xcalloc(1, sizeof *request);
    request->slot = slot;
    request->lookup = (struct dvm_kvs_lookup){.on_value = on_request, .arg = request};
    snprintf(request->lookup.key, DVM_KVS_KEY_SIZE, REQUEST_KEY_PREFIX "%s", id);
    if (dvm_kvs_await(kvs, &request->lookup) < 0) {
        free(request);
        return;
    }
    slot->request = request;
    dvm_kvs_offer(kvs, slot->check.key, request->lookup.key);
}

static void on_request(void *arg, const uint8_t *bytes, size_t size)
{
    struct awaited_request *request = arg;
    struct slot *slot = request->slot;
    if (slot->request == request)
        slot->request = NULL;
    free(request);
    /* A check will fill the slot itself, which must never have two tokens. */
    if (!slot->request && !slot->checking)
        offer_new_token(slot);
    if (size == 0)
        return;
    /* If a launch is killed while its nodes dial, some of them have got this far. */
    dvm_listener_check_soon(slot->listener);
    slot->listener->handler(slot->listener->kvs, bytes, size);
}

static void on_token_checked(void *arg, const uint8_t *token, size_t size)
{
    struct slot *slot = arg;
    struct dvm_kvs *kvs = slot->listener->kvs;
    char key[DVM_KVS_KEY_SIZE];
    slot->checking = false;
    bool found = dvm_listener_read_token(token, size, key);
    if (found && slot->request && strcmp(key, slot->request->lookup.key) == 0) {
        dvm_kvs_offer(kvs, slot->check.key, key);
        return;
    }
    /* An earlier helper of ours has died, and its lookup still waits in the server. */
    if (found)
        dvm_kvs_send(kvs, key, NULL, 0, NULL);
    offer_new_token(slot);
}

static void check_tokens(evutil_socket_t unused, short what, void *arg)
{
    struct dvm_listener *listener = arg;
    for (size_t i = 0; i < DVM_LISTENER_SLOTS; i++) {
        struct slot *slot = &listener->slots[i];
        if (!slot->checking)
            slot->checking = dvm_kvs_fetch(listener->kvs, &slot->check) == 0;
    }
    listener->check_is_near = false;
    timer_start(listener->check_timer, IDLE_CHECK_INTERVAL_MS);
}

void dvm_listener_check_soon(struct dvm_listener *listener)
{
    if (!listener->check_is_near)
        timer_start(listener->check_timer, CHECK_DELAY_MS);
    listener->check_is_near = true;
}

struct dvm_listener *dvm_listener_start(struct dvm_kvs *kvs, const char *id,
                                        dvm_connect_handler *handler)
{
    struct dvm_listener *listener = xcalloc(1, sizeof *listener);
    listener->kvs = kvs;
    listener->handler = handler;
    listener->check_timer = timer_new(check_tokens, listener);
    for (uint32_t i = 0; i < DVM_LISTENER_SLOTS; i++) {
        struct slot *slot = &listener->slots[i];
        slot->listener = listener;
        slot->check = (struct dvm_kvs_lookup){.on_value = on_token_checked, .arg = slot};
        dvm_listener_token_key(id, i, slot->check.key);
    }
    check_tokens(-1, 0, listener);
    return listener;
}

void dvm_listener_free(struct dvm_listener *listener)
{
    if (!listener)
        return;
    event_free(listener->check_timer);
    free(listener);
}
