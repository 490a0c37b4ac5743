/* The end of a stream whose peer has gone. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/core/stream.h"

static void finish_on_error(struct bufferevent *stream, short what, void *arg)
{
    stream_finish(stream);
}

static void a_stream_whose_write_failed_is_freed(void **state)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    close(ends[1]);
    struct event_base *base = event_base_new();
    struct bufferevent *stream = bufferevent_socket_new(base, ends[0], BEV_OPT_CLOSE_ON_FREE);
    bufferevent_setcb(stream, NULL, NULL, finish_on_error, NULL);
    bufferevent_write(stream, "unsent", 6);
    event_base_dispatch(base);
    assert_int_equal(fcntl(ends[0], F_GETFD), -1);
    event_base_free(base);
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_stream_whose_write_failed_is_freed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
