#include "proto/step/channel.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/wire/frame.h"

enum {
    READ_SIZE = 2 * STEP_CHUNK,
    PACKETS_A_WRITE = 64,
};

int channel_read(struct channel *channel)
{
    uint8_t fresh[READ_SIZE];
    ssize_t got = recv(channel->fd, fresh, sizeof fresh, MSG_DONTWAIT);
    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    if (channel->in_taken)
        buffer_consume(&channel->in, channel->in_taken);
    channel->in_taken = 0;
    /* An idle link shouldn't keep the room that a large map once took. */
    if (channel->in.size == 0 && channel->in.allocated > (size_t)4 * READ_SIZE)
        buffer_release(&channel->in);
    return buffer_append(&channel->in, fresh, (size_t)got);
}

int channel_next(struct channel *channel, struct arena *arena, struct arrival *arrival,
                 struct error *error)
{
    const uint8_t *frame = (const uint8_t *)buffer_text(&channel->in) + channel->in_taken;
    size_t have = channel->in.size - channel->in_taken;
    size_t size = 0;
    int found = have ? frame_read_header(frame, have, STEP_MAX_BYTES, &size, error) : 0;
    if (found <= 0)
        return found;
    if (have - FRAME_HEADER_SIZE < size)
        return 0;
    *arrival = (struct arrival){
        .message =
            frame_unpack(&step__message__descriptor, frame + FRAME_HEADER_SIZE, size, arena, error),
        .frame = frame,
        .frame_size = FRAME_HEADER_SIZE + size,
    };
    channel->in_taken += arrival->frame_size;
    return arrival->message ? 1 : -1;
}

int channel_queue(struct channel *channel, struct packet *packet)
{
    if (buffer_append(&channel->out, &packet, sizeof(struct packet *)) < 0)
        return -1;
    packet->references++;
    return 0;
}

static struct packet **unsent(const struct channel *channel, size_t *count)
{
    *count = channel->out.size / sizeof(struct packet *) - channel->out_first;
    return *count ? (struct packet **)(void *)channel->out.data + channel->out_first : NULL;
}

static void advance(struct channel *channel, size_t written)
{
    size_t count;
    for (struct packet **first; (first = unsent(channel, &count)); channel->out_first++) {
        size_t left = (*first)->size - channel->out_written;
        if (written < left) {
            channel->out_written += written;
            break;
        }
        written -= left;
        channel->out_written = 0;
        packet_release(*first);
    }
    if (channel->out_first > count) {
        buffer_consume(&channel->out, channel->out_first * sizeof(struct packet *));
        channel->out_first = 0;
    }
}

bool channel_flush(struct channel *channel)
{
    size_t count;
    for (struct packet **packets; (packets = unsent(channel, &count));) {
        struct iovec parts[PACKETS_A_WRITE];
        struct msghdr batch = {.msg_iov = parts};
        for (size_t i = 0; i < count && i < PACKETS_A_WRITE; i++) {
            size_t skip = i ? 0 : channel->out_written;
            parts[batch.msg_iovlen++] =
                (struct iovec){packets[i]->data + skip, packets[i]->size - skip};
        }
        ssize_t written = sendmsg(channel->fd, &batch, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        advance(channel, written < 0 ? SIZE_MAX : (size_t)written);
    }
    return false;
}

void channel_release(struct channel *channel)
{
    advance(channel, SIZE_MAX);
    buffer_release(&channel->in);
    buffer_release(&channel->out);
    if (channel->fd >= 0)
        close(channel->fd);
    *channel = (struct channel){.fd = -1};
}
