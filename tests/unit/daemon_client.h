/* For tests that run the daemon's handlers in their own process. A client is one end of a socket
 * pair whose other end the daemon serves, and the test turns the loop itself. Include cmocka first.
 */
#pragma once

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/core/connection.h"
#include "daemon/core/node.h"

/* Holds the messages that a test has received. Its teardown releases it. */
static struct arena test_arena;

/* Returns when the daemon has nothing more to do without waiting. */
static inline void run_loop(void)
{
    event_base_loop(node.base, EVLOOP_NONBLOCK);
}

static inline int connect_as(struct peer peer)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    connection_serve(bufferevent_socket_new(node.base, ends[1], BEV_OPT_CLOSE_ON_FREE), &peer);
    return ends[0];
}

static inline void disconnect(int client)
{
    close(client);
    run_loop();
}

/* The daemon has handled the request when this returns. */
static inline void send_request(int client, const Wire__Message *request)
{
    struct buffer frame = {0};
    struct error error;
    assert_int_equal(frame_pack(&request->base, &frame, &error), 0);
    assert_int_equal(send(client, frame.data, frame.size, 0), frame.size);
    buffer_release(&frame);
    run_loop();
}

static inline bool has_reply(int client)
{
    char byte;
    return recv(client, &byte, 1, MSG_PEEK) > 0;
}

/* The reply must have been sent already. */
static inline const Wire__Message *take_reply(int client, Wire__Message__BodyCase kind)
{
    char bytes[4096];
    size_t used = 0;
    ssize_t size = recv(client, bytes, sizeof bytes, MSG_PEEK);
    assert_true(size > 0);
    const Wire__Message *reply =
        frame_read(&wire__message__descriptor, bytes, (size_t)size, &used, &test_arena);
    assert_non_null(reply);
    assert_int_equal(recv(client, bytes, used, 0), used);
    assert_int_equal(reply->body_case, kind);
    return reply;
}

static inline const Wire__Failure *take_failure(int client, Wire__Cause cause)
{
    const Wire__Failure *failure = take_reply(client, WIRE__MESSAGE__BODY_FAILURE)->failure;
    assert_int_equal(failure->cause, cause);
    return failure;
}

/* The daemon never decodes a map's rules, so any text will do for them. */
static inline ProtobufCBinaryData rules_of(const char *text)
{
    return (ProtobufCBinaryData){.len = strlen(text), .data = (uint8_t *)text};
}

static inline void assert_rules(ProtobufCBinaryData rules, const char *text)
{
    assert_int_equal(rules.len, strlen(text));
    if (rules.len > 0)
        assert_memory_equal(rules.data, text, rules.len);
}

static inline Wire__Launch launch_of(const char *id, uint32_t size)
{
    Wire__Launch launch = WIRE__LAUNCH__INIT;
    launch.id = (char *)id;
    launch.launcher = "srun";
    launch.size = size;
    return launch;
}
