/* All of it is read from the variables that sbatch and salloc set, but for each node's share of the
 * GPUs, which only scontrol knows. */
#include "client/cli/launch/slurm_job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/head.h"
#include "client/launchers/slurm/gpu_request.h"
#include "proto/hosts/hosts.h"
#include "proto/hosts/slurm_shares.h"
#include "proto/map/facts.h"
#include "proto/step/slurm_changes.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_STEP_ID = INT32_MAX, /* the ids above are those of the batch script and of salloc's shell */
};

static const char *getenv_or_empty(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

const char *slurm_job_id(void)
{
    return *getenv_or_empty("SLURM_JOB_NODELIST") ? getenv_or_empty("SLURM_JOB_ID") : "";
}

static unsigned long gpus_per_task(void)
{
    return gpu_request_per_task(head_env());
}

/* The binding that the job names, up to a "+" or the end of the text; empty if it names none. */
static const char *named_gpu_binding(void)
{
    const char *binding = getenv_or_empty("SLURM_GPU_BIND");
    /* From 23.11 on, as in "gres/gpu:per_task:1+gres/nic:closest". */
    const char *in_tres = strstr(getenv_or_empty("SLURM_TRES_BIND"), "gpu:");
    if (!*binding && in_tres)
        binding = in_tres + strlen("gpu:");
    const char *after_verbose = text_after(binding, "verbose");
    return after_verbose ? after_verbose + strspn(after_verbose, ",") : binding;
}

const char *slurm_job_gpu_binding(struct arena *arena)
{
    if (!*slurm_job_id())
        return "";
    const char *named = named_gpu_binding();
    size_t length = strcspn(named, "+");
    if (length > 0)
        return check_oom(arena_copy(arena, named, length));

    char implied[32] = "";
    unsigned long tasks_per_gpu = gpu_request_count(getenv("SLURM_NTASKS_PER_GPU"));
    if (gpus_per_task())
        snprintf(implied, sizeof implied, "per_task:%lu", gpus_per_task());
    else if (tasks_per_gpu)
        snprintf(implied, sizeof implied, "single:%lu", tasks_per_gpu);
    return check_oom(arena_strdup(arena, implied));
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
    int64_t count = text_number(text_after(getenv_or_empty("SLURM_GRES"), "gpu:"), UINT16_MAX);
    return count > 0 ? (uint32_t)count : 0;
}

/* The number in the variable; 0 if it has none, or outside a job. */
static uint32_t job_variable_count(const char *name)
{
    int64_t count = text_number(getenv(name), FACTS_MAX_RANKS);
    return *slurm_job_id() && count > 0 ? (uint32_t)count : 0;
}

uint32_t slurm_job_gpus_per_node(void)
{
    if (*slurm_job_id() && gpus_in_gres())
        return gpus_in_gres();
    return job_variable_count("SLURM_GPUS_PER_NODE");
}

uint32_t slurm_job_tasks(void)
{
    /* In a task, the variables describe its step and no longer the job. */
    if (getenv("SLURM_STEP_NUM_TASKS"))
        return 0;
    return job_variable_count("SLURM_NTASKS");
}

const char *slurm_job_distribution(struct arena *arena)
{
    const char *distribution = getenv_or_empty("SLURM_DISTRIBUTION");
    if (!*slurm_job_id() || getenv("SLURM_STEP_NUM_TASKS"))
        return "";
    return check_oom(arena_copy(arena, distribution, strcspn(distribution, ":,=")));
}

bool slurm_job_is_heterogeneous(void)
{
    return *getenv_or_empty("SLURM_JOB_NODELIST_HET_GROUP_1") != '\0';
}

uint32_t slurm_job_enclosing_tasks(void)
{
    if (!getenv("SLURM_PROCID") || getenv("SLURM_PTY_PORT"))
        return 0;
    if (text_number(getenv("SLURM_STEP_ID"), MAX_STEP_ID) < 0)
        return 0;
    return job_variable_count("SLURM_STEP_NUM_TASKS");
}

bool slurm_job_may_share_steps(void)
{
    /* The user has asked these of each step. */
    static const char *const requests[] = {"SLURM_TIMELIMIT",   "SLURM_PROLOG",
                                           "SLURM_EPILOG",      "SLURM_TASK_PROLOG",
                                           "SLURM_TASK_EPILOG", "SLURM_PROFILE"};
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        if (env_get(head_launcher_env(), requests[i]))
            return false;
    /* A step that a task has started would be cut off when that task's own step ends. */
    return *slurm_job_id() && !slurm_job_enclosing_tasks();
}

void slurm_job_explain_foreign_host(const struct hosts *hosts, struct error *error)
{
    struct error ignored;
    const char *nodes = getenv_or_empty("SLURM_JOB_NODELIST");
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

/* Removes the variables that the daemons' srun would read as options, though they are meant for the
 * user's steps. It also removes those that a step sets, such as CUDA_VISIBLE_DEVICES, since an old
 * value that happened to be equal would hide the change from slurm_changes.h. */
static void drop_step_requests(struct env *env)
{
    static const char *const prefixes[] = {
        "SLURM_DEBUG",        "SLURM_EXCLUSIVE",    "SRUN_OUTPUT",        "SRUN_ERROR",
        "SRUN_INPUT",         "SLURM_CPUS_PER_",    "SRUN_CPUS_PER_",     "SLURM_TRES_",
        "SLURM_EXACT",        "SLURM_GPU",          "SLURM_DISTRIBUTION", "SLURM_NTASKS_PER_",
        "SLURM_STDOUTMODE",   "SLURM_STDERRMODE",   "SLURM_STDINMODE",    "SLURM_HOSTFILE",
        "SLURM_CPU_BIND",     "SLURM_UNBUFFEREDIO", "SLURM_MEM_BIND",     "SLURM_LABELIO",
        "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"};
    /* A shell changes these by itself, which is no reason for a launch to get new daemons. */
    static const char *const shell_variables[] = {"_", "PWD", "OLDPWD", "SHLVL", NULL};
    struct env_variable each;
    if (gpus_in_gres())
        env_unset(env, "SLURM_GRES");
    for (size_t cursor = 0; env_next(env, &cursor, &each);) {
        bool is_dropped =
            strstr(each.name, "_VISIBLE_DEVICES") || text_is_one_of(each.name, shell_variables);
        for (size_t i = 0; i < COUNT_OF(prefixes); i++)
            is_dropped |= text_after(each.name, prefixes[i]) != NULL;
        if (is_dropped)
            env_unset(env, each.name);
    }
}

struct gpu_census {
    const Wire__Bootstrap *bootstrap;
    uint32_t *counts; /* by host */
    int64_t fewest;   /* on any node of the job */
};

/* From "GRES=gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:2),nic:1". */
static void count_gpus(void *arg, const char *nodes, const char *details)
{
    struct gpu_census *census = arg;
    uint32_t total = 0;
    for (const char *item = NULL; (item = slurm_shares_next_gpus(details, item));) {
        const char *digits = item + strcspn(item, "(, ");
        while (strchr(TEXT_DIGITS, digits[-1]))
            digits--;
        total += (uint32_t)strtoul(digits, NULL, 10);
    }
    if (total < census->fewest)
        census->fewest = total;
    for (size_t i = 0; i < census->bootstrap->n_hosts; i++)
        if (hosts_match(nodes, census->bootstrap->hosts[i]))
            census->counts[i] = total;
}

/* Adds a step for the next `hosts` hosts. It asks for GPUs with `option`, unless `gpus` is 0. */
static void add_step(Wire__Bootstrap *bootstrap, size_t hosts, const char *option, uint32_t gpus,
                     struct arena *arena)
{
    char text[32] = "";
    if (gpus)
        snprintf(text, sizeof text, "%s%u", option, gpus);
    Wire__SlurmStep *step = check_oom(arena_alloc(arena, sizeof *step));
    wire__slurm_step__init(step);
    step->hosts = (uint32_t)hosts;
    step->gpus_option = check_oom(arena_strdup(arena, text));
    bootstrap->steps[bootstrap->n_steps++] = step;
}

/* A step may ask each of its nodes only for as many GPUs as every node of the job has. So a node
 * that has more gets a step to itself. */
static int split_by_gpus(Wire__Bootstrap *bootstrap, struct arena *arena, struct error *error)
{
    uint32_t *gpu_counts = xcalloc(bootstrap->n_hosts, sizeof *gpu_counts);
    struct gpu_census census = {bootstrap, gpu_counts, INT64_MAX};
    if (slurm_shares_read(slurm_job_id(), count_gpus, &census, error) < 0) {
        free(gpu_counts);
        return error_set_hint(error, "try again, or use --via srun");
    }
    int64_t fewest = census.fewest;
    /* Steps take the hosts in order, so those with a step of their own move to the front. */
    size_t alone = 0;
    for (size_t i = 0; i < bootstrap->n_hosts; i++) {
        if (gpu_counts[i] <= fewest)
            continue;
        add_step(bootstrap, 1, "--gpus=", gpu_counts[i], arena);
        char *host = bootstrap->hosts[i];
        bootstrap->hosts[i] = bootstrap->hosts[alone];
        bootstrap->hosts[alone++] = host;
    }
    if (alone < bootstrap->n_hosts)
        add_step(bootstrap, bootstrap->n_hosts - alone, "--gres=gpu:", (uint32_t)fewest, arena);
    free(gpu_counts);
    return 0;
}

/* A step inherits the job's request for GPUs, which covers all that the job has on each node only
 * if it was made by the node. */
static bool steps_must_name_gpus(void)
{
    if (!*slurm_job_id())
        return false;
    return gpus_per_task() || *getenv_or_empty("SLURM_GPUS") ||
           *getenv_or_empty("SLURM_GPUS_PER_SOCKET") || *getenv_or_empty("SLURM_NTASKS_PER_GPU");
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
    if (steps_must_name_gpus())
        return split_by_gpus(bootstrap, arena, error);
    add_step(bootstrap, bootstrap->n_hosts, "", 0, arena);
    return 0;
}
