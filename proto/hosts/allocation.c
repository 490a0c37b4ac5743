/* The hosts and slots of the batch job that we are in, from its scheduler's variables. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/name.h"
#include "proto/util/text.h"

enum {
    MAX_HET_GROUPS = 128
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static uint32_t read_count(const char **text)
{
    size_t length = host_digit_span(*text);
    uint64_t count = length > HOST_MAX_DIGITS ? 0 : host_number(*text, length);
    *text += length;
    return count > HOSTS_MAX_SLOTS ? 0 : (uint32_t)count;
}

/* Gives "2(x3),1" to the hosts from `next` on, and says whether it has just one count for each. */
static bool spread_counts(struct hosts *hosts, size_t next, const char *counts)
{
    do {
        uint32_t slots = read_count(&counts);
        uint32_t repeats = 1;
        if (text_after(counts, "(x")) {
            counts += 2;
            repeats = read_count(&counts);
            if (*counts++ != ')')
                return false;
        }
        if (!slots || !repeats || repeats > hosts->count - next)
            return false;
        while (repeats-- > 0)
            hosts->items[next++].slots = slots;
    } while (*counts++ == ',');
    return !counts[-1] && next == hosts->count;
}

static int read_slurm_group(struct hosts *hosts, const char *list, const char *suffix,
                            struct error *error)
{
    /* Inside a step the first is the step's, which may have fewer nodes than the job. */
    static const char *const counters[] = {"SLURM_TASKS_PER_NODE", "SLURM_JOB_CPUS_PER_NODE"};
    size_t first = hosts->count;
    if (hosts_expand(hosts, list, error) < 0)
        return -1;
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        char name[64];
        snprintf(name, sizeof name, "%s%s", counters[i], suffix);
        const char *counts = variable(name);
        if (counts && spread_counts(hosts, first, counts))
            return 0;
        if (counts && result == 0)
            result = error_set(error, "%s=%.60s doesn't give one count for each of the %zu hosts",
                               name, counts, hosts->count - first);
    }
    return result;
}

static int read_slurm(struct hosts *hosts, const char *list, struct error *error)
{
    return read_slurm_group(hosts, list, "", error);
}

static int read_slurm_groups(struct hosts *hosts, const char *list, struct error *error)
{
    for (int group = 0; group < MAX_HET_GROUPS; group++) {
        char name[64];
        snprintf(name, sizeof name, "SLURM_JOB_NODELIST_HET_GROUP_%d", group);
        if (!(list = variable(name)))
            break;
        if (read_slurm_group(hosts, list, name + strlen("SLURM_JOB_NODELIST"), error) < 0)
            return -1;
    }
    return 0;
}

/* On IBM's CSM systems the job script runs on a launch node, which is listed first. */
static void drop_launch_node(struct hosts *hosts, size_t first)
{
    if (!variable("CSM_ALLOCATION_ID") || hosts->count < first + 2 || hosts->items[first].slots > 1)
        return;
    hosts->count--;
    memmove(&hosts->items[first], &hosts->items[first + 1],
            (hosts->count - first) * sizeof *hosts->items);
}

static int read_lsf_pairs(struct hosts *hosts, const char *pairs, struct error *error)
{
    char *copy = strdup(pairs);
    if (!copy)
        return error_no_memory(error);
    size_t first = hosts->count;
    int result = 0;
    char *rest = NULL;
    for (char *name = strtok_r(copy, " \t\n", &rest); name && result == 0;
         name = strtok_r(NULL, " \t\n", &rest)) {
        int64_t slots = text_number(strtok_r(NULL, " \t\n", &rest), HOSTS_MAX_SLOTS);
        result = slots < 1 ? error_set(error, "no number of slots follows '%.80s'", name)
                           : hosts_add(hosts, name, (uint32_t)slots, error);
    }
    free(copy);
    drop_launch_node(hosts, first);
    return result;
}

static int read_lsf_file(struct hosts *hosts, const char *path, struct error *error)
{
    size_t first = hosts->count;
    int result = hosts_read_file(hosts, path, error);
    drop_launch_node(hosts, first);
    return result;
}

static const struct source {
    const char *scheduler;
    const char *variable;
    int (*read)(struct hosts *hosts, const char *value, struct error *error);
} sources[] = {
    {"slurm", "SLURM_JOB_NODELIST_HET_GROUP_0", read_slurm_groups},
    {"slurm", "SLURM_JOB_NODELIST", read_slurm},
    {"slurm", "SLURM_NODELIST", read_slurm},
    {"pbs", "PBS_NODEFILE", hosts_read_file},
    {"lsf", "LSB_MCPU_HOSTS", read_lsf_pairs},
    {"lsf", "LSB_DJOB_HOSTFILE", read_lsf_file},
    {"gridengine", "PE_HOSTFILE", hosts_read_file},
    {"cobalt", "COBALT_NODEFILE", hosts_read_file},
};

int hosts_allocation(struct hosts *hosts, const char **scheduler, struct error *error)
{
    for (const struct source *source = sources; source < sources + COUNT_OF(sources); source++) {
        const char *value = variable(source->variable);
        if (!value)
            continue;
        if (scheduler)
            *scheduler = source->scheduler;
        if (source->read(hosts, value, error) < 0 || hosts_merge(hosts, error) < 0)
            return error_set(error, "%s: %s", source->variable, error->text);
        return hosts->count ? 1 : error_set(error, "%s names no host", source->variable);
    }
    return 0;
}
