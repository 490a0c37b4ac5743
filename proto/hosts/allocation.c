/* Reads the hosts and slots of the batch job that we are in, for hosts.h. The first variable of the
 * table at the end that is set says which scheduler it is. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/hosts/flux_allocation.h"
#include "proto/hosts/hosts.h"
#include "proto/util/text.h"

#define BLANKS " \t\n"

enum {
    MAX_HET_GROUPS = 128,
    VARIABLE_NAME_SIZE = 64,
    NO_ALLOCATION = 1, /* from a reader, if its variable is set outside a job too */
};

/* Returns NULL for an empty variable too. */
static const char *get_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Slurm */

/* Moves *text past its digits. Returns 0 if there are none, or their number is too large. */
static uint32_t read_count(const char **text)
{
    size_t length = strspn(*text, TEXT_DIGITS);
    if (length == 0)
        return 0;
    unsigned long long count = strtoull(*text, NULL, 10);
    *text += length;
    return count > HOSTS_MAX_SLOTS ? 0 : (uint32_t)count;
}

/* Gives counts such as "2(x3),1" to the hosts from `next` on. Returns whether there is exactly one
 * for each. */
static bool assign_slurm_counts(struct hosts *hosts, size_t next, const char *counts)
{
    for (;;) {
        uint32_t slots = read_count(&counts);
        uint32_t repeats = 1;
        if (text_after(counts, "(x")) {
            counts += strlen("(x");
            repeats = read_count(&counts);
            if (*counts != ')')
                return false;
            counts++;
        }
        if (slots == 0 || repeats == 0 || repeats > hosts->count - next)
            return false;
        for (uint32_t i = 0; i < repeats; i++)
            hosts->items[next++].slots = slots;
        if (*counts != ',')
            return !*counts && next == hosts->count;
        counts++;
    }
}

/* `suffix` ends the names of the variables of one component of a heterogeneous job. */
static int read_slurm_group(struct hosts *hosts, const char *list, const char *suffix,
                            struct error *error)
{
    /* Inside a step the first is the step's, which may have fewer nodes than the job. */
    static const char *const count_variables[] = {"SLURM_TASKS_PER_NODE",
                                                  "SLURM_JOB_CPUS_PER_NODE"};
    size_t first = hosts->count;
    if (hosts_expand(hosts, list, error) < 0)
        return -1;
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(count_variables); i++) {
        char name[VARIABLE_NAME_SIZE];
        snprintf(name, sizeof name, "%s%s", count_variables[i], suffix);
        const char *counts = get_variable(name);
        if (!counts)
            continue;
        if (assign_slurm_counts(hosts, first, counts))
            return 0;
        /* If none fits, the error is about the first. */
        if (result == 0)
            result = error_set(error, "%s=%.60s doesn't give one count for each of the %zu hosts",
                               name, counts, hosts->count - first);
    }
    return result;
}

static int read_slurm_job(struct hosts *hosts, const char *list, struct error *error)
{
    return read_slurm_group(hosts, list, "", error);
}

static int read_slurm_het_job(struct hosts *hosts, const char *unused, struct error *error)
{
    for (int group = 0; group < MAX_HET_GROUPS; group++) {
        char name[VARIABLE_NAME_SIZE];
        snprintf(name, sizeof name, "SLURM_JOB_NODELIST_HET_GROUP_%d", group);
        const char *list = get_variable(name);
        if (!list)
            break;
        if (read_slurm_group(hosts, list, text_after(name, "SLURM_JOB_NODELIST"), error) < 0)
            return -1;
    }
    return 0;
}

/* Flux */

static int read_flux(struct hosts *hosts, const char *unused, struct error *error)
{
    const struct flux_allocation *allocation;
    int found = flux_allocation_get(&allocation, error);
    if (found <= 0)
        return found < 0 ? -1 : NO_ALLOCATION;
    for (size_t i = 0; i < allocation->count; i++)
        if (hosts_add(hosts, allocation->brokers[i].host, allocation->brokers[i].cores, error) < 0)
            return -1;
    return 0;
}

/* LSF */

/* On IBM's CSM systems the job script runs on a launch node, which is listed first, with one slot.
 * The job's hosts start at `first`. */
static void drop_launch_node(struct hosts *hosts, size_t first)
{
    if (!get_variable("CSM_ALLOCATION_ID"))
        return;
    if (hosts->count < first + 2 || hosts->items[first].slots > 1)
        return;
    hosts->count--;
    memmove(&hosts->items[first], &hosts->items[first + 1],
            (hosts->count - first) * sizeof *hosts->items);
}

/* Reads "HOST SLOTS HOST SLOTS ...". */
static int read_lsf_pairs(struct hosts *hosts, const char *pairs, struct error *error)
{
    char *copy = strdup(pairs);
    if (!copy)
        return error_no_memory(error);
    int result = -1;
    size_t first = hosts->count;
    char *rest = NULL;
    for (char *name = strtok_r(copy, BLANKS, &rest); name; name = strtok_r(NULL, BLANKS, &rest)) {
        int64_t slots = text_number(strtok_r(NULL, BLANKS, &rest), HOSTS_MAX_SLOTS);
        if (slots < 1) {
            error_set(error, "no number of slots follows '%.80s'", name);
            goto out;
        }
        if (hosts_add(hosts, name, (uint32_t)slots, error) < 0)
            goto out;
    }
    drop_launch_node(hosts, first);
    result = 0;
out:
    free(copy);
    return result;
}

static int read_lsf_file(struct hosts *hosts, const char *path, struct error *error)
{
    size_t first = hosts->count;
    if (hosts_read_file(hosts, path, error) < 0)
        return -1;
    drop_launch_node(hosts, first);
    return 0;
}

static const struct allocation_source {
    const char *scheduler;
    const char *variable;
    int (*read)(struct hosts *hosts, const char *value, struct error *error);
} sources[] = {
    {"slurm", "SLURM_JOB_NODELIST_HET_GROUP_0", read_slurm_het_job},
    {"slurm", "SLURM_JOB_NODELIST", read_slurm_job},
    {"slurm", "SLURM_NODELIST", read_slurm_job},
    /* Flux runs in the others' jobs, and drops only Slurm's variables. */
    {"flux", "FLUX_URI", read_flux},
    {"pbs", "PBS_NODEFILE", hosts_read_file},
    {"lsf", "LSB_MCPU_HOSTS", read_lsf_pairs},
    {"lsf", "LSB_DJOB_HOSTFILE", read_lsf_file},
    {"gridengine", "PE_HOSTFILE", hosts_read_file},
    {"cobalt", "COBALT_NODEFILE", hosts_read_file},
};

int hosts_allocation(struct hosts *hosts, const char **scheduler, struct error *error)
{
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        const struct allocation_source *source = &sources[i];
        const char *value = get_variable(source->variable);
        if (!value)
            continue;
        int result = source->read(hosts, value, error);
        if (result == NO_ALLOCATION)
            continue;
        if (scheduler)
            *scheduler = source->scheduler;
        if (result < 0 || hosts_merge(hosts, error) < 0)
            return error_prefix(error, "%s: ", source->variable);
        if (hosts->count == 0)
            return error_set(error, "%s names no host", source->variable);
        return 1;
    }
    return 0;
}
