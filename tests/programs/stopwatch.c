/* stopwatch COUNT COMMAND...: runs the command COUNT times in a row. Prints the mean seconds from
 * start to exit, and the mean bytes of output. Fails if the command ever does. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static long drain(int fd)
{
    static char sink[1 << 16];
    long total = 0;
    for (ssize_t size; (size = read(fd, sink, sizeof sink)) > 0;)
        total += size;
    return total;
}

/* Returns the bytes that came on `output` while the command ran. */
static long run(char **command, const posix_spawn_file_actions_t *actions, int output)
{
    pid_t pid;
    if ((errno = posix_spawnp(&pid, command[0], actions, NULL, command, environ)))
        err(1, "%s", command[0]);
    struct pollfd events[] = {{.fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN},
                              {.fd = output, .events = POLLIN}};
    if (events[0].fd < 0)
        err(1, "pidfd_open");
    long bytes = 0;
    while (!events[0].revents) {
        if (poll(events, 2, -1) < 0)
            err(1, "poll");
        if (events[1].revents)
            bytes += drain(output);
    }
    close(events[0].fd);
    int status;
    if (waitpid(pid, &status, 0) < 0 || status != 0)
        errx(1, "%s failed", command[0]);
    return bytes;
}

int main(int argc, char **argv)
{
    long count = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1)
        errx(2, "usage: stopwatch COUNT COMMAND...");
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0 || fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
        err(1, "pipe");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);

    long bytes = 0;
    double start = now();
    for (long i = 0; i < count; i++)
        bytes += run(argv + 2, &actions, ends[0]);
    double seconds = now() - start;
    printf("%.9f %ld\n", seconds / (double)count, (bytes + drain(ends[0])) / count);
    return 0;
}
