/* Both commands pass standard input on, and leave the scheduler's queue out. */
#include "client/cli/launch/task_command.h"

#include <stdlib.h>
#include <string.h>

#include "client/rpc/maps.h"
#include "proto/hosts/flux_allocation.h"

static int refuse_foreign_host(const char *host, struct error *error)
{
    error_set(error, "%s is not one of this job's nodes", host);
    return error_set_hint(error, "name those that rankenv hosts lists, or add --start ssh");
}

static const struct flux_broker *find_broker(const struct flux_allocation *allocation,
                                             const char *host)
{
    for (size_t i = 0; i < allocation->count; i++)
        if (strcmp(allocation->brokers[i].host, host) == 0)
            return &allocation->brokers[i];
    for (size_t i = 0; i < allocation->count; i++)
        if (hosts_match(allocation->brokers[i].host, host))
            return &allocation->brokers[i];
    return NULL;
}

/* Unlike flux run, flux exec takes no cores away from the user's jobs. But it copies our
 * environment as it is, so what flux run would set for the node is set here. */
static int compose_flux_exec(const char *host, struct argv *argv, struct error *error)
{
    const struct flux_allocation *allocation;
    int found = flux_allocation_get(&allocation, error);
    if (found < 0)
        return -1;
    if (found == 0)
        return error_set(error, "--start flux works only in a Flux allocation");
    const struct flux_broker *broker = find_broker(allocation, host);
    if (!broker)
        return refuse_foreign_host(host, error);
    argv_add_all(argv, (char *[]){"flux", "exec", "--quiet", "--dir=/", NULL});
    if (allocation->job)
        argv_addf(argv, "--jobid=%s", allocation->job);
    argv_addf(argv, "--rank=%u", broker->rank);
    /* It passes standard output on only once its buffer is full, but standard error at once. */
    argv_add_all(argv, (char *[]){"/bin/sh", "-c", "exec env \"$@\" >&2", "sh", NULL});
    if (getenv("HOSTNAME"))
        argv_addf(argv, "HOSTNAME=%s", broker->host);
    if (allocation->has_gpus)
        argv_addf(argv, "CUDA_VISIBLE_DEVICES=%s", *broker->gpus ? broker->gpus : "-1");
    return 0;
}

static int compose_qrsh(const char *host, struct argv *argv, struct error *error)
{
    const char *root = getenv("SGE_ROOT");
    const char *architecture = getenv("ARC");
    if (!root || !architecture || !getenv("JOB_ID"))
        return error_set(error, "--start qrsh works only in a Grid Engine job");
    /* A job's PATH need not have it. */
    argv_addf(argv, "%s/bin/%s/qrsh", root, architecture);
    /* A task gets the variables that the job was submitted with, and those may carry a map. */
    argv_add_all(argv, (char *[]){"-inherit", "-noshell", "-v", NULL});
    argv_add(argv, TICKET_VARIABLE "=");
    argv_add(argv, host);
    return 0;
}

int task_command_compose(const char *starter, const char *host, struct argv *argv,
                         struct error *error)
{
    if (strcmp(starter, "flux") == 0)
        return compose_flux_exec(host, argv, error);
    return compose_qrsh(host, argv, error);
}
