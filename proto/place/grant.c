/* A node that is not the job's, or that has no scontrol, is taken to be free of Slurm. */
#include "proto/place/grant.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/hosts/hosts.h"
#include "proto/hosts/node_names.h"
#include "proto/hosts/rank_list.h"
#include "proto/hosts/slurm_shares.h"
#include "proto/util/exec.h"
#include "proto/util/process.h"
#include "proto/util/text.h"
#include "proto/wire/ticket.h"

enum {
    MAX_INDEX = 8192 /* of a CPU or GPU */
};

struct grant {
    const char *node_names;
    struct buffer gpus;
    uint32_t cpus;
};

/* The Slurm task that this process descends from, or 0. */
static pid_t find_task(void)
{
    struct process task;
    struct process parent;
    if (!process_read(getpid(), &task))
        return 0;
    for (; process_read(task.parent, &parent); task = parent)
        if (strcmp(parent.name, "slurmstepd") == 0)
            return task.pid;
    return 0;
}

static uint32_t count_cpus(pid_t task, bool is_rank, struct buffer *storage)
{
    /* A task that has a ticket and is no rank is MPI's daemon. Slurm may count it as one task,
     * though its ranks stand for all of the node's. Slurm writes equal counts as 8(x2). */
    if (!is_rank && process_variable(task, TICKET_VARIABLE, storage)) {
        const char *counts = process_variable(task, "SLURM_JOB_CPUS_PER_NODE", storage);
        if (counts && !strchr(counts, ','))
            return (uint32_t)strtoul(counts, NULL, 10);
    }
    int64_t cpus = text_number(process_variable(task, "SLURM_CPUS_ON_NODE", storage), MAX_INDEX);
    return cpus > 0 ? (uint32_t)cpus : 0;
}

static void read_task(pid_t task, const char *host, struct grant *grant)
{
    struct buffer storage = {0};
    /* A task that is itself a rank, or was started by one here, may have lists of our making. */
    bool is_ours = host && process_has_variable(task, fact_name(FACT_HOST), host);
    grant->cpus = count_cpus(task, is_ours, &storage);
    for (size_t i = 0; !is_ours && !grant->gpus.size && i < SURVEY_GPU_LIST_COUNT; i++) {
        const char *list = process_variable(task, survey_gpu_lists[i], &storage);
        if (list)
            buffer_add_text(&grant->gpus, list);
    }
    buffer_release(&storage);
}

/* Counts the numbers in a text such as "0-3,8", and appends each to `list` unless that is NULL. */
static uint32_t expand_indexes(const char *text, struct buffer *list)
{
    struct rank_range range;
    struct error unused;
    uint32_t count = 0;
    char *ranges = strndup(text, strspn(text, TEXT_DIGITS ",-"));
    const char *rest = ranges && rank_list_check(ranges, &unused) == 0 ? ranges : "";
    while (rank_list_next(&rest, &range))
        for (int64_t index = range.first; index <= range.last && index < MAX_INDEX;
             index++, count++)
            if (list)
                buffer_format(list, "%s%d", list->size ? "," : "", (int)index);
    free(ranges);
    return count;
}

static void read_share(void *arg, const char *nodes, const char *details)
{
    struct grant *grant = arg;
    if (!hosts_match_any(nodes, grant->node_names))
        return;
    grant->cpus = expand_indexes(strchr(details, '=') + 1, NULL);
    for (const char *item = NULL; (item = slurm_shares_next_gpus(details, item));) {
        const char *indexes = text_after(item + strcspn(item, "(, "), "(IDX:");
        if (indexes)
            expand_indexes(indexes, &grant->gpus);
    }
}

static bool has_scontrol(void)
{
    char path[PATH_MAX];
    struct error unused;
    return access("/usr/bin/scontrol", X_OK) == 0 ||
           exec_find("scontrol", getenv("PATH"), path, &unused) == 0;
}

int grant_find(struct survey *survey, bool may_ask, struct arena *arena, struct error *error)
{
    struct grant grant = {0};
    if (!*survey->slurm_job)
        return 0;
    int result = 0;
    pid_t task = find_task();
    if (task) {
        read_task(task, survey->host, &grant);
    } else if (may_ask && has_scontrol()) {
        grant.node_names = node_names_gather(NULL, arena);
        if (!grant.node_names)
            return error_no_memory(error);
        result = slurm_shares_read(survey->slurm_job, read_share, &grant, error);
    }
    survey->rank.granted_cpus = grant.cpus ? grant.cpus : survey->rank.granted_cpus;
    survey->rank.granted_gpus =
        grant.gpus.failed ? NULL : arena_strdup(arena, buffer_text(&grant.gpus));
    buffer_release(&grant.gpus);
    if (!survey->rank.granted_gpus)
        return error_no_memory(error);
    return survey->needs & MAP_NEEDS_GPUS ? result : 0;
}
