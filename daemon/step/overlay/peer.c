/* Puts a channel on the loop. A peer that is closed by its own handler is freed only when that
 * handler has returned. */
#include "daemon/step/overlay/peer.h"

#include <stdlib.h>

#include "daemon/step/base/loop.h"
#include "proto/util/program.h"

struct peer {
    struct channel channel;
    struct loop_watch *watch;
    const struct peer_handler *handler;
    void *arg;
    unsigned idle_ticks;
    bool in_handler;
    bool closed;
};

static void flush_queue(struct peer *peer)
{
    bool has_more = channel_flush(&peer->channel);
    loop_watch_set(peer->watch, has_more ? UV_READABLE | UV_WRITABLE : UV_READABLE);
}

static void read_messages(struct peer *peer)
{
    if (channel_read(&peer->channel) < 0) {
        peer->handler->on_broken(peer->arg, NULL);
        return;
    }
    peer->idle_ticks = 0;
    int found = 1;
    while (found > 0 && !peer->closed) {
        struct arena arena = {0};
        struct channel_message received;
        struct error error;
        found = channel_next(&peer->channel, &arena, &received, &error);
        if (found > 0)
            peer->handler->on_message(peer->arg, &received);
        else if (found < 0)
            peer->handler->on_broken(peer->arg, error.text);
        arena_release(&arena);
    }
}

static void on_socket_ready(void *arg, int events)
{
    struct peer *peer = arg;
    if (events & UV_WRITABLE)
        flush_queue(peer);
    if (!(events & UV_READABLE))
        return;
    peer->in_handler = true;
    read_messages(peer);
    peer->in_handler = false;
    if (peer->closed)
        peer_close(peer);
}

struct peer *peer_open(int fd, const struct peer_handler *handler, void *arg)
{
    struct peer *peer = xcalloc(1, sizeof *peer);
    *peer = (struct peer){.channel.fd = fd, .handler = handler, .arg = arg};
    peer->watch = loop_watch_create(fd, on_socket_ready, peer);
    loop_watch_set(peer->watch, UV_READABLE);
    return peer;
}

void peer_close(struct peer *peer)
{
    if (!peer)
        return;
    peer->closed = true;
    if (peer->in_handler)
        return;
    loop_watch_destroy(peer->watch);
    channel_release(&peer->channel);
    free(peer);
}

void peer_send_packet(struct peer *peer, struct packet *packet)
{
    if (!peer)
        return;
    check_oom_status(channel_queue(&peer->channel, packet));
    flush_queue(peer);
}

void peer_send(struct peer *peer, const Step__Message *message)
{
    struct packet *packet = check_oom(packet_pack(message));
    peer_send_packet(peer, packet);
    packet_release(packet);
}

void peer_reset_idle(struct peer *peer)
{
    if (peer)
        peer->idle_ticks = 0;
}

unsigned peer_count_idle_tick(struct peer *peer)
{
    return ++peer->idle_ticks;
}
