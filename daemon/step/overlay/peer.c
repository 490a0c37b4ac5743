#include "daemon/step/overlay/peer.h"

#include <stdlib.h>

#include "daemon/step/base/loop.h"
#include "proto/util/program.h"

struct link {
    struct channel channel;
    struct watch *watch;
    const struct link_handler *handler;
    void *arg;
    unsigned silence;
    bool delivering;
    bool closed;
};

static void flush(struct link *link)
{
    watch_for(link->watch, UV_READABLE | (channel_flush(&link->channel) ? UV_WRITABLE : 0));
}

static void deliver(struct link *link)
{
    if (channel_read(&link->channel) < 0) {
        link->handler->broke(link->arg, NULL);
        return;
    }
    link->silence = 0;
    for (int found = 1; found > 0 && !link->closed;) {
        struct arena arena = {0};
        struct arrival arrival;
        struct error error;
        found = channel_next(&link->channel, &arena, &arrival, &error);
        if (found > 0)
            link->handler->arrived(link->arg, &arrival);
        else if (found < 0)
            link->handler->broke(link->arg, error.text);
        arena_release(&arena);
    }
}

static void on_ready(void *arg, int events)
{
    struct link *link = arg;
    if (events & UV_WRITABLE)
        flush(link);
    if (!(events & UV_READABLE))
        return;
    link->delivering = true;
    deliver(link);
    link->delivering = false;
    if (link->closed)
        link_close(link);
}

struct link *link_open(int fd, const struct link_handler *handler, void *arg)
{
    struct link *link = xcalloc(1, sizeof *link);
    *link = (struct link){.channel.fd = fd, .handler = handler, .arg = arg};
    link->watch = watch_create(fd, on_ready, link);
    watch_for(link->watch, UV_READABLE);
    return link;
}

void link_close(struct link *link)
{
    if (!link)
        return;
    link->closed = true;
    if (link->delivering)
        return;
    watch_destroy(link->watch);
    channel_release(&link->channel);
    free(link);
}

void link_send_packet(struct link *link, struct packet *packet)
{
    if (!link)
        return;
    check_oom_status(channel_queue(&link->channel, packet));
    flush(link);
}

void link_send(struct link *link, const Step__Message *message)
{
    struct packet *packet = check_oom(packet_pack(message));
    link_send_packet(link, packet);
    packet_release(packet);
}

unsigned link_count_silence(struct link *link)
{
    return ++link->silence;
}

void link_forgive_silence(struct link *link)
{
    link->silence = 0;
}
