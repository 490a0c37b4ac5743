/* Messages are packed straight into an evbuffer, which can refer to a blob instead of copying it.
 */
#include "daemon/core/stream.h"

#include <event2/buffer.h>

#include "proto/util/program.h"

enum {
    /* A smaller blob is cheaper to copy. */
    MIN_SHARED_BYTES = 4096,
    FINISH_TIMEOUT_SECONDS = 5,
};

int stream_peek(struct bufferevent *stream, size_t max, size_t *size, struct error *error)
{
    uint8_t header[FRAME_HEADER_SIZE];
    ev_ssize_t have = evbuffer_copyout(bufferevent_get_input(stream), header, sizeof header);
    return frame_read_header(header, have < 0 ? 0 : (size_t)have, max, size, error);
}

int stream_receive_as(const ProtobufCMessageDescriptor *type, struct bufferevent *stream,
                      size_t max, struct arena *arena, void **message, struct error *error)
{
    struct evbuffer *input = bufferevent_get_input(stream);
    size_t size = 0;
    int found = stream_peek(stream, max, &size, error);
    if (found <= 0)
        return found;
    size_t whole = FRAME_HEADER_SIZE + size;
    if (evbuffer_get_length(input) < whole)
        return 0;
    const uint8_t *frame = check_oom(evbuffer_pullup(input, (ev_ssize_t)whole));
    *message = frame_unpack(type, frame + FRAME_HEADER_SIZE, size, arena, error);
    evbuffer_drain(input, whole);
    return *message ? 1 : -1;
}

int stream_receive(struct bufferevent *stream, size_t max, struct arena *arena,
                   Wire__Message **message, struct error *error)
{
    void *received = NULL;
    int found = stream_receive_as(&wire__message__descriptor, stream, max, arena, &received, error);
    *message = received;
    return found;
}

struct sink {
    ProtobufCBuffer base;
    struct evbuffer *output;
    struct blob *shared;
};

static void drop_sent_blob(const void *data, size_t size, void *blob)
{
    blob_drop(blob);
}

static void append_to_sink(ProtobufCBuffer *base, size_t size, const uint8_t *data)
{
    struct sink *sink = (struct sink *)base;
    if (size >= MIN_SHARED_BYTES && sink->shared && data == sink->shared->data)
        check_oom_status(evbuffer_add_reference(sink->output, data, size, drop_sent_blob,
                                                blob_share(sink->shared)));
    else
        check_oom_status(evbuffer_add(sink->output, data, size));
}

static size_t send_frame(struct bufferevent *stream, const Wire__Message *message,
                         struct blob *shared, bool write_now)
{
    /* The frame is gathered in a buffer of its own, or TLS would make a record of each field. */
    struct sink sink = {
        .base.append = append_to_sink, .output = check_oom(evbuffer_new()), .shared = shared};
    uint8_t header[FRAME_HEADER_SIZE];
    size_t size = wire__message__get_packed_size(message);
    frame_write_header(header, size);
    append_to_sink(&sink.base, sizeof header, header);
    wire__message__pack_to_buffer(message, &sink.base);
    if (write_now && evbuffer_get_length(bufferevent_get_output(stream)) == 0)
        evbuffer_write(sink.output, bufferevent_getfd(stream));
    check_oom_status(bufferevent_write_buffer(stream, sink.output));
    evbuffer_free(sink.output);
    return sizeof header + size;
}

size_t stream_send(struct bufferevent *stream, const Wire__Message *message, struct blob *shared)
{
    return send_frame(stream, message, shared, false);
}

size_t stream_send_now(struct bufferevent *stream, const Wire__Message *message,
                       struct blob *shared)
{
    return send_frame(stream, message, shared, true);
}

static void free_if_drained(struct bufferevent *stream, void *arg)
{
    if (evbuffer_get_length(bufferevent_get_output(stream)) == 0)
        bufferevent_free(stream);
}

static void free_on_error(struct bufferevent *stream, short what, void *arg)
{
    bufferevent_free(stream);
}

void stream_finish(struct bufferevent *stream)
{
    bufferevent_disable(stream, EV_READ);
    bufferevent_setcb(stream, NULL, free_if_drained, free_on_error, NULL);
    bufferevent_set_timeouts(stream, NULL, &(struct timeval){.tv_sec = FINISH_TIMEOUT_SECONDS});
    /* A failed write disables writing, and then no callback would ever come. */
    bufferevent_enable(stream, EV_WRITE);
    free_if_drained(stream, NULL);
}
