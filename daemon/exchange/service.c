/* The exchange exists only while some launch is connected. */
#include "daemon/exchange/service.h"

#include "daemon/core/node.h"
#include "daemon/core/stream.h"
#include "daemon/exchange/exchange.h"
#include "proto/util/program.h"

static struct exchange *exchange;
static size_t stream_count;

static void send_to_launch(void *stream, const Step__Message *message)
{
    struct packet *packet = check_oom(packet_pack(message));
    check_oom_status(bufferevent_write(stream, packet->data, packet->size));
    packet_release(packet);
}

static void close_stream(struct bufferevent *stream, short what, void *arg)
{
    exchange_leave(exchange, stream);
    bufferevent_free(stream);
    stream_count--;
    if (stream_count == 0) {
        exchange_destroy(exchange);
        exchange = NULL;
    }
    node_release();
}

static void read_stream(struct bufferevent *stream, void *arg)
{
    int found = 1;
    while (found > 0) {
        struct arena arena = {0};
        struct error ignored;
        void *message;
        found = stream_receive_as(&step__message__descriptor, stream, STEP_MAX_BYTES, &arena,
                                  &message, &ignored);
        if (found > 0)
            exchange_handle(exchange, stream, message);
        arena_release(&arena);
    }
    if (found < 0)
        close_stream(stream, BEV_EVENT_ERROR, NULL);
}

void exchange_service_add(struct bufferevent *stream)
{
    if (!exchange)
        exchange = exchange_create(send_to_launch);
    stream_count++;
    node_hold();
    bufferevent_setcb(stream, read_stream, NULL, close_stream, NULL);
    bufferevent_set_timeouts(stream, NULL, NULL);
    bufferevent_setwatermark(stream, EV_READ, 0, 0);
    bufferevent_enable(stream, EV_READ | EV_WRITE);
    read_stream(stream, NULL);
}
