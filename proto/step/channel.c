/* Both buffers are used from an offset and compacted only now and then, so that a burst of small
 * messages doesn't move the rest for each one. */
#include "proto/step/channel.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/wire/frame.h"

enum {
    READ_SIZE = 2 * STEP_CHUNK,
    MAX_IDLE_ALLOCATION = 4 * READ_SIZE,
    MAX_PACKETS_PER_WRITE = 64,
};

int channel_read(struct channel *channel)
{
    uint8_t chunk[READ_SIZE];
    ssize_t got = recv(channel->fd, chunk, sizeof chunk, MSG_DONTWAIT);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got <= 0)
        return -1;
    if (channel->in_taken)
        buffer_consume(&channel->in, channel->in_taken);
    channel->in_taken = 0;
    /* An idle link shouldn't keep the room that a large map once took. */
    if (channel->in.size == 0 && channel->in.allocated > MAX_IDLE_ALLOCATION)
        buffer_release(&channel->in);
    return buffer_append(&channel->in, chunk, (size_t)got);
}

int channel_next(struct channel *channel, struct arena *arena, struct channel_message *received,
                 struct error *error)
{
    const uint8_t *frame = (const uint8_t *)buffer_text(&channel->in) + channel->in_taken;
    size_t have = channel->in.size - channel->in_taken;
    if (have == 0)
        return 0;
    size_t size = 0;
    int found = frame_read_header(frame, have, STEP_MAX_BYTES, &size, error);
    if (found <= 0)
        return found;
    if (have - FRAME_HEADER_SIZE < size)
        return 0;
    *received = (struct channel_message){
        .message =
            frame_unpack(&step__message__descriptor, frame + FRAME_HEADER_SIZE, size, arena, error),
        .frame = frame,
        .frame_size = FRAME_HEADER_SIZE + size,
    };
    channel->in_taken += received->frame_size;
    return received->message ? 1 : -1;
}

int channel_queue(struct channel *channel, struct packet *packet)
{
    if (buffer_append(&channel->out, &packet, sizeof(struct packet *)) < 0)
        return -1;
    packet->references++;
    return 0;
}

static size_t count_unsent(const struct channel *channel)
{
    return channel->out.size / sizeof(struct packet *) - channel->out_first;
}

static struct packet *unsent_packet(const struct channel *channel, size_t index)
{
    struct packet **packets = (void *)channel->out.data;
    return packets[channel->out_first + index];
}

/* Releases the packets that `written` more bytes complete. SIZE_MAX drops them all. */
static void mark_written(struct channel *channel, size_t written)
{
    while (count_unsent(channel) > 0) {
        struct packet *first = unsent_packet(channel, 0);
        size_t left = first->size - channel->out_written;
        if (written < left) {
            channel->out_written += written;
            break;
        }
        written -= left;
        channel->out_written = 0;
        channel->out_first++;
        packet_release(first);
    }
    if (channel->out_first > count_unsent(channel)) {
        buffer_consume(&channel->out, channel->out_first * sizeof(struct packet *));
        channel->out_first = 0;
    }
}

bool channel_flush(struct channel *channel)
{
    while (count_unsent(channel) > 0) {
        struct iovec parts[MAX_PACKETS_PER_WRITE];
        struct msghdr batch = {.msg_iov = parts};
        for (size_t i = 0; i < count_unsent(channel) && i < MAX_PACKETS_PER_WRITE; i++) {
            struct packet *packet = unsent_packet(channel, i);
            size_t skip = i == 0 ? channel->out_written : 0;
            parts[batch.msg_iovlen++] = (struct iovec){packet->data + skip, packet->size - skip};
        }
        ssize_t written = sendmsg(channel->fd, &batch, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (written < 0 && (errno == EAGAIN || errno == EINTR))
            return true;
        mark_written(channel, written < 0 ? SIZE_MAX : (size_t)written);
    }
    return false;
}

void channel_release(struct channel *channel)
{
    mark_written(channel, SIZE_MAX);
    buffer_release(&channel->in);
    buffer_release(&channel->out);
    if (channel->fd >= 0)
        close(channel->fd);
    *channel = (struct channel){.fd = -1};
}
