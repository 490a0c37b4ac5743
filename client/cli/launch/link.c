/* libuv frees a link only after the callback that closed it has returned. */
#include "client/cli/launch/link.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/util/program.h"

struct link {
    uv_poll_t poll;
    struct channel channel;
    const struct link_handler *handler;
    void *arg;
    bool is_behind;
};

static void on_ready(uv_poll_t *poll, int status, int events);

static bool is_closed(struct link *link)
{
    return uv_is_closing((uv_handle_t *)&link->poll);
}

static void flush_link(struct link *link)
{
    link->is_behind = channel_flush(&link->channel);
    uv_poll_start(&link->poll, link->is_behind ? UV_READABLE | UV_WRITABLE : UV_READABLE, on_ready);
}

static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct link *link = poll->data;
    /* After an error libuv stops the handle, though the last messages may be unread. */
    if (status < 0 || events & UV_WRITABLE)
        flush_link(link);
    int found = channel_read(&link->channel) < 0 ? -1 : 1;
    while (found > 0 && !is_closed(link)) {
        struct arena arena = {0};
        struct channel_message received;
        struct error ignored;
        found = channel_next(&link->channel, &arena, &received, &ignored);
        if (found > 0)
            link->handler->on_message(link->arg, &received);
        arena_release(&arena);
    }
    if (found < 0)
        link->handler->on_end(link->arg);
}

struct link *link_open(uv_loop_t *uv, struct channel *channel, const struct link_handler *handler,
                       void *arg)
{
    struct link *link = xcalloc(1, sizeof *link);
    *link = (struct link){.channel = *channel, .handler = handler, .arg = arg};
    *channel = (struct channel){.fd = -1};
    check_oom_status(uv_poll_init(uv, &link->poll, link->channel.fd) < 0 ? -1 : 0);
    link->poll.data = link;
    flush_link(link);
    return link;
}

void link_send(struct link *link, const Step__Message *message)
{
    if (!link)
        return;
    struct packet *packet = check_oom(packet_pack(message));
    check_oom_status(channel_queue(&link->channel, packet));
    packet_release(packet);
    flush_link(link);
}

bool link_is_behind(const struct link *link)
{
    return link->is_behind;
}

static void free_link(uv_handle_t *handle)
{
    struct link *link = handle->data;
    channel_release(&link->channel);
    free(link);
}

void link_close(struct link *link)
{
    if (!link)
        return;
    uv_close((uv_handle_t *)&link->poll, free_link);
    /* The other end must see it now, though a callback may still be reading the channel's bytes. */
    close(link->channel.fd);
    link->channel.fd = -1;
}
