/* A daemon and its callers never compare their circumstances. Each caller computes the hash, and
 * those that get the same one meet at the same socket name. */
#include "client/rpc/daemon_scope.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "client/rpc/batch_job.h"
#include "proto/util/io.h"
#include "proto/util/rlimits.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

/* The bits of a scope that come from the job and step alone. The top bit stays clear, since a
 * ticket's numbers are read as signed. */
#define STEP_BITS UINT64_C(0x7fffffff00000000)

static uint64_t make_scope(uint64_t step, uint64_t hash)
{
    return (step & STEP_BITS) | (uint32_t)hash;
}

static uint64_t add_number(uint64_t hash, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIx64, number);
    return table_hash_more(hash, text);
}

static uint64_t add_limits(uint64_t hash, size_t count)
{
    uint64_t limits[RLIMITS_COUNT];
    rlimits_read_inherited(limits);
    for (size_t i = 0; i < count; i++)
        hash = add_number(hash, limits[i]);
    return hash;
}

static uint64_t add_cgroups(uint64_t hash)
{
    struct buffer cgroups = {0};
    io_read_file("/proc/self/cgroup", &cgroups);
    hash = table_hash_more(hash, buffer_text(&cgroups));
    buffer_release(&cgroups);
    return hash;
}

static uint64_t add_pid_namespace(uint64_t hash)
{
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    return add_number(hash, namespace.st_ino);
}

uint64_t daemon_scope_home(const struct env *env)
{
    uint64_t step = batch_job_identify(env).step;
    uint64_t hash = add_pid_namespace(add_cgroups(add_limits(step, RLIMITS_COUNT)));

    /* A native launch ends by killing all that its ranks have left, such as a daemon. */
    const char *launch = env_get(env, "PMIX_NAMESPACE");
    hash = table_hash_more(hash, launch ? launch : "");

    /* rankenv up gives this scope to daemons on other nodes, which run in another step. The host is
     * part of it so that callers on those nodes don't mistake those daemons for their own. */
    char host[HOST_SIZE];
    local_host(host);
    return make_scope(step, table_hash_more(hash, host));
}

/* The exact cgroup is left out, since Slurm can give each task its own and a node needs only one
 * cache. So are the priorities, since no rank descends from a cache. */
uint64_t daemon_scope_cache(const struct env *env)
{
    uint64_t step = batch_job_identify(env).step;
    uint64_t hash = add_limits(step, RLIMITS_RESOURCE_COUNT);
    return make_scope(step, add_number(hash, daemon_scope_unnamed_job(env)));
}

enum daemon_distance daemon_scope_distance(uint64_t scope, const struct env *env)
{
    struct batch_job id = batch_job_identify(env);
    if ((scope & STEP_BITS) == (id.step & STEP_BITS))
        return scope == daemon_scope_home(env) ? DAEMON_OWN : DAEMON_SAME_STEP;
    if ((scope & STEP_BITS) == (id.job & STEP_BITS))
        return DAEMON_SAME_JOB;
    return DAEMON_FOREIGN;
}

static bool is_listed(const struct buffer *scopes, uint64_t scope)
{
    for (size_t at = 0; at < scopes->size; at += sizeof scope)
        if (memcmp(scopes->data + at, &scope, sizeof scope) == 0)
            return true;
    return false;
}

void daemon_scope_list(struct buffer *scopes)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    if (!sockets)
        return;
    /* Each connection shows the listener's name too, so a scope comes many times. */
    char line[512];
    while (fgets(line, sizeof line, sockets)) {
        const char *name = strchr(line, '@');
        uint64_t scope;
        if (!name || !local_parse_home_name(name, &scope))
            continue;
        if (!is_listed(scopes, scope))
            buffer_append(scopes, &scope, sizeof scope);
    }
    fclose(sockets);
}

uint64_t daemon_scope_unnamed_job(const struct env *env)
{
    if (batch_job_identify(env).in_job)
        return 0;
    uint64_t hash = 0;
    struct buffer cgroups = {0};
    io_read_file("/proc/self/cgroup", &cgroups);
    char *rest = cgroups.data;
    while (rest) {
        const char *line = strsep(&rest, "\n");
        /* systemd gives each login and each terminal a cgroup below /user.slice. */
        const char *path = strstr(line, ":/");
        if (path && strcmp(path, ":/") != 0 && !text_after(path, ":/user.slice"))
            hash = table_hash_more(hash, path);
    }
    buffer_release(&cgroups);
    return hash;
}
