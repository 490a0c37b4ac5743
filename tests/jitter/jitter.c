/* Preloaded, it now and then holds a thread up where a busy machine's scheduler would: after a call
 * that wakes another process, and before a look at what has happened meanwhile. */
#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum {
    /* Races show when one side is slow and the other is not. */
    ONE_PROCESS_IN = 3,
    ONE_WAIT_IN = 2,
    ONE_OTHER_CALL_IN = 32,
    SHORTEST_NS = 1000000,
    DOUBLINGS = 8,
    /* A thread loses a quarter of its time at most, so bulk transfers still end. */
    TIME_PER_DELAY = 4,
    SAVED_NS = 2000000000
};

static __thread int64_t in_debt_until __attribute__((tls_model("initial-exec")));

static uint32_t scramble(uint64_t number)
{
    return (uint32_t)(number * 0x9e3779b97f4a7c15U >> 32);
}

static bool is_slow(void)
{
#ifdef SLOW_NAMES
    for (const char *const *name = (const char *const[]){SLOW_NAMES, NULL}; *name; name++)
        if (strncmp(program_invocation_short_name, *name, strlen(*name)) == 0)
            return true;
    return false;
#else
    return scramble((uint64_t)getpid()) % ONE_PROCESS_IN == 0;
#endif
}

static void dawdle(uint32_t one_in)
{
    struct timespec clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    int64_t now = clock.tv_sec * 1000000000 + clock.tv_nsec;
    uint32_t chance = scramble((uint64_t)now);
    if (chance % one_in != 0 || now < in_debt_until || !is_slow())
        return;
    struct timespec delay = {0, (long)SHORTEST_NS << (chance / one_in % DOUBLINGS)};
    if (in_debt_until < now - SAVED_NS)
        in_debt_until = now - SAVED_NS;
    in_debt_until += delay.tv_nsec * TIME_PER_DELAY;
    int cause = errno;
    /* Not nanosleep(), at which a thread could be cancelled. */
    syscall(SYS_nanosleep, &delay, NULL);
    errno = cause;
}

#define WRAP(type, name, parameters, arguments, before, after)                                     \
    type name parameters                                                                           \
    {                                                                                              \
        static __typeof__(name) *real;                                                             \
        if (!real)                                                                                 \
            *(void **)&real = dlsym(RTLD_NEXT, #name);                                             \
        before;                                                                                    \
        type result = real arguments;                                                              \
        after;                                                                                     \
        return result;                                                                             \
    }
#define WAKES(...) WRAP(__VA_ARGS__, , dawdle(ONE_OTHER_CALL_IN))
#define WAITS(...) WRAP(__VA_ARGS__, dawdle(ONE_WAIT_IN), )

WAKES(ssize_t, write, (int fd, const void *data, size_t size), (fd, data, size))
WAKES(ssize_t, writev, (int fd, const struct iovec *parts, int count), (fd, parts, count))
WAKES(ssize_t, send, (int fd, const void *data, size_t size, int flags), (fd, data, size, flags))
WAKES(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), (fd, message, flags))
WAKES(int, connect, (int fd, __CONST_SOCKADDR_ARG address, socklen_t size), (fd, address, size))
WAKES(int, close, (int fd), (fd))
WAKES(int, kill, (pid_t pid, int number), (pid, number))
WRAP(pid_t, fork, (void), (), , dawdle(ONE_WAIT_IN))
WAITS(int, poll, (struct pollfd * fds, nfds_t count, int ms), (fds, count, ms))
WAITS(int, epoll_wait, (int fd, struct epoll_event *events, int count, int ms),
      (fd, events, count, ms))
WAITS(int, epoll_pwait,
      (int fd, struct epoll_event *events, int count, int ms, const sigset_t *mask),
      (fd, events, count, ms, mask))
WAITS(int, ppoll,
      (struct pollfd * fds, nfds_t count, const struct timespec *limit, const sigset_t *mask),
      (fds, count, limit, mask))

__attribute__((constructor, destructor)) static void start_or_end_late(void)
{
    dawdle(ONE_WAIT_IN);
}

/* A program that has no such options of its own would refuse to start behind this library. */
const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
