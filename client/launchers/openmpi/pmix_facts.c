/* rankenv-facts: prints a rank's size, local rank, local size and app, a line each, as its PMIx
 * server tells them. A line is empty where it doesn't. It is a program of its own so that
 * rankenv-exec can stay static, and is only for PRRTE, which lets the rank connect again after.
 *
 * When a client's connection closes, even after PMIx_Finalize, the server drops that rank from
 * any fence that its peers have begun, and the job hangs. So the connection outlives the rank. */
#include <pmix.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/util/bundle.h"
#include "proto/util/process.h"

enum {
    TIMEOUT_SECONDS = 60,
    RECHECK_MS = 1000,
};

/* This replaces libc's shutdown, which libpmix calls as it closes its connection. A copy of the
 * descriptor is kept open instead. */
__attribute__((visibility("default"))) int shutdown(int fd, int how)
{
    return dup(fd) < 0 ? -1 : 0;
}

/* Keeps the connection open until the rank has ended. It waits in a grandchild of the rank, so that
 * the rank finds no child that it didn't start. */
static void hold_connection(pid_t rank)
{
    int rank_fd = (int)syscall(SYS_pidfd_open, rank, 0);
    if (fork() != 0)
        return;
    /* PRRTE waits for the end of a rank's output. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
    while (kill(rank, 0) == 0)
        if (poll(&(struct pollfd){.fd = rank_fd, .events = POLLIN}, 1, RECHECK_MS) > 0)
            break;
}

static void print_fact(const pmix_proc_t *proc, const char *key)
{
    pmix_value_t *value = NULL;
    if (PMIx_Get(proc, key, NULL, 0, &value) == PMIX_SUCCESS) {
        if (value->type == PMIX_UINT16)
            printf("%u", value->data.uint16);
        else if (value->type == PMIX_UINT32)
            printf("%u", value->data.uint32);
        PMIX_VALUE_RELEASE(value);
    }
    putchar('\n');
}

int main(void)
{
    pmix_proc_t rank;
    process_close_from(STDERR_FILENO + 1);
    alarm(TIMEOUT_SECONDS);
    bundle_locate_pmix();
    if (PMIx_Init(&rank, NULL, 0) != PMIX_SUCCESS)
        _exit(1);
    pmix_proc_t job = rank;
    job.rank = PMIX_RANK_WILDCARD;
    print_fact(&job, PMIX_JOB_SIZE);
    print_fact(&rank, PMIX_LOCAL_RANK);
    print_fact(&job, PMIX_LOCAL_SIZE);
    print_fact(&rank, PMIX_APPNUM);
    fflush(stdout);
    /* PRRTE ends the job if a client leaves without this. */
    PMIx_Finalize(NULL, 0);
    hold_connection(getppid());
    _exit(0);
}
