#include "client/cli/launch/slurm_job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/hosts/hosts.h"
#include "proto/map/facts.h"
#include "proto/step/slurm_changes.h"
#include "proto/util/capture.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    SCONTROL_TIMEOUT_MS = 60000,
    MAX_STEP_ID = INT32_MAX, /* the ids above are those of the batch script and of salloc's shell */
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

const char *slurm_job_id(void)
{
    return *variable("SLURM_JOB_NODELIST") ? variable("SLURM_JOB_ID") : "";
}

/* The number at the end of the first item, as in "2", "a100:2" or "gres/gpu=2,cpu=4". */
static unsigned long count_in(const char *request)
{
    const char *end = request + strcspn(request, ",");
    while (end > request && strchr(TEXT_DIGITS, end[-1]))
        end--;
    return strtoul(end, NULL, 10);
}

static unsigned long gpus_per_task(void)
{
    const char *among_others = strstr(variable("SLURM_TRES_PER_TASK"), "gpu");
    return count_in(among_others ? among_others : variable("SLURM_GPUS_PER_TASK"));
}

const char *slurm_job_gpu_binding(struct arena *arena)
{
    char text[32] = "";
    /* From 23.11 on, as in "gres/gpu:per_task:1+gres/nic:closest". */
    const char *among_others = strstr(variable("SLURM_TRES_BIND"), "gpu:");
    const char *binding = variable("SLURM_GPU_BIND");
    if (!*slurm_job_id())
        return "";
    if (!*binding && among_others)
        binding = among_others + strlen("gpu:");
    if (text_after(binding, "verbose"))
        binding += strspn(binding + strlen("verbose"), ",") + strlen("verbose");
    if (*binding && *binding != '+')
        return check_oom(arena_copy(arena, binding, strcspn(binding, "+")));
    if (gpus_per_task())
        snprintf(text, sizeof text, "per_task:%lu", gpus_per_task());
    else if (count_in(variable("SLURM_NTASKS_PER_GPU")))
        snprintf(text, sizeof text, "single:%lu", count_in(variable("SLURM_NTASKS_PER_GPU")));
    return check_oom(arena_strdup(arena, text));
}

uint32_t slurm_job_cpus_per_task(void)
{
    const char *name = getenv("SRUN_CPUS_PER_TASK") ? "SRUN_CPUS_PER_TASK" : "SLURM_CPUS_PER_TASK";
    int64_t count = *slurm_job_id() ? text_number(getenv(name), UINT16_MAX) : 0;
    return count > 0 ? (uint32_t)count : 0;
}

/* The count in SLURM_GRES=gpu:N. A request by type, or for other resources, gives 0. */
static uint32_t gpus_in_gres(void)
{
    int64_t count = text_number(text_after(variable("SLURM_GRES"), "gpu:"), UINT16_MAX);
    return count > 0 ? (uint32_t)count : 0;
}

static uint32_t job_count(const char *name)
{
    int64_t count = text_number(getenv(name), FACTS_MAX_RANKS);
    return *slurm_job_id() && count > 0 ? (uint32_t)count : 0;
}

uint32_t slurm_job_gpus_per_node(void)
{
    if (*slurm_job_id() && gpus_in_gres())
        return gpus_in_gres();
    return job_count("SLURM_GPUS_PER_NODE");
}

uint32_t slurm_job_tasks(void)
{
    /* In a task, the variables describe its step and no longer the job. */
    if (getenv("SLURM_STEP_NUM_TASKS"))
        return 0;
    return job_count("SLURM_NTASKS");
}

const char *slurm_job_distribution(struct arena *arena)
{
    const char *distribution = variable("SLURM_DISTRIBUTION");
    if (!*slurm_job_id() || getenv("SLURM_STEP_NUM_TASKS"))
        return "";
    return check_oom(arena_copy(arena, distribution, strcspn(distribution, ":,=")));
}

bool slurm_job_is_heterogeneous(void)
{
    return *variable("SLURM_JOB_NODELIST_HET_GROUP_1") != '\0';
}

uint32_t slurm_job_enclosing_tasks(void)
{
    if (!getenv("SLURM_PROCID") || getenv("SLURM_PTY_PORT"))
        return 0;
    if (text_number(getenv("SLURM_STEP_ID"), MAX_STEP_ID) < 0)
        return 0;
    return job_count("SLURM_STEP_NUM_TASKS");
}

void slurm_job_explain_foreign_host(const struct hosts *hosts, struct error *error)
{
    struct error ignored;
    const char *nodes = variable("SLURM_JOB_NODELIST");
    if (hosts_count(nodes, &ignored) <= 0)
        return;
    for (size_t i = 0; i < hosts->count; i++) {
        if (hosts_match(nodes, hosts->items[i].name))
            continue;
        error_set(error, "%s is not one of this job's nodes, %.200s", hosts->items[i].name, nodes);
        error_set_hint(error, "name those, or add --start ssh");
        return;
    }
}

/* srun reads the first of these as options. The rest would hide that a step has set them anew. */
static void drop_step_requests(struct env *env)
{
    static const char *const prefixes[] = {
        "SLURM_DEBUG",        "SLURM_EXCLUSIVE",    "SRUN_OUTPUT",        "SRUN_ERROR",
        "SRUN_INPUT",         "SLURM_CPUS_PER_",    "SRUN_CPUS_PER_",     "SLURM_TRES_",
        "SLURM_EXACT",        "SLURM_GPU",          "SLURM_DISTRIBUTION", "SLURM_NTASKS_PER_",
        "SLURM_STDOUTMODE",   "SLURM_STDERRMODE",   "SLURM_STDINMODE",    "SLURM_HOSTFILE",
        "SLURM_CPU_BIND",     "SLURM_UNBUFFEREDIO", "SLURM_MEM_BIND",     "SLURM_LABELIO",
        "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"};
    struct env_variable each;
    if (gpus_in_gres())
        env_unset(env, "SLURM_GRES");
    for (size_t cursor = 0; env_next(env, &cursor, &each);) {
        bool goes = strstr(each.name, "_VISIBLE_DEVICES") != NULL;
        for (size_t i = 0; i < COUNT_OF(prefixes); i++)
            goes |= text_after(each.name, prefixes[i]) != NULL;
        if (goes)
            env_unset(env, each.name);
    }
}

/* From "GRES=gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2),nic:1". */
static uint32_t count_gpus(const char *line)
{
    uint32_t total = 0;
    for (const char *at = strstr(line, " GRES="); at && (at = strstr(at + 1, "gpu:"));) {
        const char *end = at + strcspn(at, "(, ");
        while (strchr(TEXT_DIGITS, end[-1]))
            end--;
        total += strchr("=,", at[-1]) ? (uint32_t)strtoul(end, NULL, 10) : 0;
    }
    return total;
}

/* Fills in each host's GPUs, and returns the fewest that any node of the job has, or -1. */
static int64_t ask_shares(const Wire__Bootstrap *bootstrap, uint32_t *shares, struct error *error)
{
    struct buffer text = {0};
    char heading[64];
    int64_t fewest = -1;
    snprintf(heading, sizeof heading, "JobId=%s ", slurm_job_id());
    capture_output((char *[]){"scontrol", "--details", "show", "job", (char *)slurm_job_id(), NULL},
                   SCONTROL_TIMEOUT_MS, &text);
    /* The last element of an array has the id of them all. */
    bool is_ours = false;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        if (text_after(line, "JobId="))
            is_ours = text_after(line, heading) != NULL;
        char *nodes = (char *)text_after(line + strspn(line, " "), "Nodes=");
        if (!is_ours || !nodes || !strstr(line, " CPU_IDs="))
            continue;
        uint32_t gpus = count_gpus(line);
        nodes[strcspn(nodes, " ")] = '\0';
        fewest = fewest < 0 || gpus < fewest ? gpus : fewest;
        for (size_t i = 0; hosts_count(nodes, error) > 0 && i < bootstrap->n_hosts; i++)
            if (hosts_match(nodes, bootstrap->hosts[i]))
                shares[i] = gpus;
    }
    buffer_release(&text);
    if (fewest < 0)
        error_set(error, "scontrol didn't say which GPUs job %s has; try again, or use --via srun",
                  slurm_job_id());
    return fewest;
}

static void add_step(Wire__Bootstrap *bootstrap, size_t hosts, const char *option, uint32_t gpus,
                     struct arena *arena)
{
    char text[32] = "";
    if (gpus)
        snprintf(text, sizeof text, "%s%u", option, gpus);
    Wire__SlurmStep *step = bootstrap->steps[bootstrap->n_steps++] =
        check_oom(arena_alloc(arena, sizeof *step));
    wire__slurm_step__init(step);
    step->hosts = (uint32_t)hosts;
    step->gpus_option = check_oom(arena_strdup(arena, text));
}

/* A step may ask each of its nodes only for as many GPUs as every node of the job has. So a node
 * that has more gets a step to itself. */
static int split_by_gpus(Wire__Bootstrap *bootstrap, struct arena *arena, struct error *error)
{
    uint32_t *shares = xcalloc(bootstrap->n_hosts, sizeof *shares);
    int64_t fewest = ask_shares(bootstrap, shares, error);
    size_t count = 0;
    for (size_t i = 0; fewest >= 0 && i < bootstrap->n_hosts; i++) {
        if (shares[i] > fewest)
            add_step(bootstrap, 1, "--gpus=", shares[i], arena);
        else
            continue;
        char *host = bootstrap->hosts[i];
        bootstrap->hosts[i] = bootstrap->hosts[count];
        bootstrap->hosts[count++] = host;
    }
    if (fewest >= 0 && count < bootstrap->n_hosts)
        add_step(bootstrap, bootstrap->n_hosts - count, "--gres=gpu:", (uint32_t)fewest, arena);
    free(shares);
    return fewest < 0 ? -1 : 0;
}

int slurm_job_plan_steps(Wire__Bootstrap *bootstrap, struct env *env, struct arena *arena,
                         struct error *error)
{
    bootstrap->steps =
        check_oom(arena_alloc(arena, bootstrap->n_hosts * sizeof(Wire__SlurmStep *)));
    bootstrap->unbinds_gpus = *slurm_job_gpu_binding(arena) != '\0';
    bootstrap->cpus_per_task = slurm_job_cpus_per_task();
    drop_step_requests(env);
    slurm_changes_note(env);
    /* A step inherits the job's request, which is all of each node's only if it was made by node.
     */
    if (*slurm_job_id() &&
        (gpus_per_task() || *variable("SLURM_GPUS") || *variable("SLURM_GPUS_PER_SOCKET") ||
         *variable("SLURM_NTASKS_PER_GPU")))
        return split_by_gpus(bootstrap, arena, error);
    add_step(bootstrap, bootstrap->n_hosts, "", 0, arena);
    return 0;
}
