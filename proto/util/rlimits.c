/* The numbers of rlimits_read_inherited are sent between programs and hashed into a daemon's scope,
 * so their order must not change. */
#include "proto/util/rlimits.h"

#include <linux/oom.h>
#include <sched.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/text.h"

enum {
    USUAL_STACK_BYTES = 8 * 1024 * 1024,
    /* From linux/ioprio.h, which only recent kernels install. */
    IOPRIO_WHO_PROCESS = 1,
    IOPRIO_CLASS_SHIFT = 13,
    IOPRIO_CLASS_IDLE = 3,
};

/* Locked memory and the number of processes are left out, since a login node's limits on those
 * would cripple a compute node. */
static const struct propagated {
    int resource;
    rlim_t for_daemon; /* what a daemon raises its own soft limit to */
} propagated[] = {
    {RLIMIT_STACK, USUAL_STACK_BYTES}, /* no more, since it also sizes each thread's stack */
    {RLIMIT_CORE, 0},
    {RLIMIT_NOFILE, RLIM_INFINITY},
    {RLIMIT_AS, RLIM_INFINITY},
    {RLIMIT_DATA, RLIM_INFINITY},
    {RLIMIT_FSIZE, RLIM_INFINITY},
    {RLIMIT_CPU, RLIM_INFINITY},
};

bool rlimits_is_propagated(int resource)
{
    for (size_t i = 0; i < COUNT_OF(propagated); i++)
        if (propagated[i].resource == resource)
            return true;
    return false;
}

static long read_oom_adjustment(void)
{
    struct buffer text = {0};
    io_read_file("/proc/self/oom_score_adj", &text);
    long adjustment = strtol(buffer_text(&text), NULL, 10);
    buffer_release(&text);
    return adjustment;
}

static void read_priorities(uint64_t priorities[RLIMITS_PRIORITY_COUNT])
{
    long io_class = syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0) >> IOPRIO_CLASS_SHIFT;
    priorities[0] = (uint64_t)(PRIO_MAX - getpriority(PRIO_PROCESS, 0));
    priorities[1] = sched_getscheduler(0) != SCHED_IDLE;
    priorities[2] = io_class != IOPRIO_CLASS_IDLE;
    priorities[3] = (uint64_t)(OOM_SCORE_ADJ_MAX - read_oom_adjustment());
    priorities[4] = prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1;
}

void rlimits_read_inherited(uint64_t limits[RLIMITS_COUNT])
{
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) {
        struct rlimit limit = {0};
        getrlimit(resource, &limit);
        *limits++ = limit.rlim_max;
        *limits++ = rlimits_is_propagated(resource) ? 0 : limit.rlim_cur;
    }
    read_priorities(limits);
}

void rlimits_raise_propagated(void)
{
    for (size_t i = 0; i < COUNT_OF(propagated); i++) {
        struct rlimit limit;
        rlim_t wanted = propagated[i].for_daemon;
        if (getrlimit(propagated[i].resource, &limit) < 0)
            continue;
        if (limit.rlim_cur >= wanted)
            continue;
        limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
        setrlimit(propagated[i].resource, &limit);
    }
}
