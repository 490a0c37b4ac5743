#include "proto/base/rlimits.h"

#include <stddef.h>

#include "proto/base/text.h"

enum {
    USUAL_STACK_BYTES = 8 * 1024 * 1024
};

/* Not locked memory or processes: a login node's limits on those would cripple a compute node. */
static const struct propagated {
    int resource;
    rlim_t for_daemon;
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

void rlimits_read_inherited(uint64_t limits[RLIMITS_COUNT])
{
    for (int resource = 0; resource < RLIMIT_NLIMITS; resource++) {
        struct rlimit limit = {0};
        getrlimit(resource, &limit);
        *limits++ = limit.rlim_max;
        *limits++ = rlimits_is_propagated(resource) ? 0 : limit.rlim_cur;
    }
}

void rlimits_raise_propagated(void)
{
    for (size_t i = 0; i < COUNT_OF(propagated); i++) {
        struct rlimit limit;
        rlim_t wanted = propagated[i].for_daemon;
        if (getrlimit(propagated[i].resource, &limit) < 0 || limit.rlim_cur >= wanted)
            continue;
        limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
        setrlimit(propagated[i].resource, &limit);
    }
}
