#include "daemon/step/ranks/rank_env.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/ranks/gpus.h"
#include "daemon/step/slurm.h"
#include "daemon/step/spawn.h"
#include "proto/hosts/node_names.h"
#include "proto/map/apply.h"
#include "proto/map/undo.h"
#include "proto/step/slurm_changes.h"
#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/receipts.h"

struct stacked_map {
    struct buffer matched;
    struct env *result; /* for the latest rank */
};

struct environment {
    struct job *job;
    struct env *shared;
    struct env *unmapped; /* of the latest rank */
    const struct map **maps;
    struct stacked_map *layers;
    uint32_t *app_sizes;
    const char *host_names;
};

/* A star stands only at the start or the end. */
static const char *const of_a_launcher[] = {
    "PMIX_*",
    "PMI_*",
    "OMPI_COMM_WORLD_*",
    "OMPI_UNIVERSE_SIZE",
    "OMPI_APP_CTX_*",
    "OMPI_NUM_APP_CTX",
    "OMPI_FIRST_RANKS",
    "OMPI_MCA_ess*",
    "OMPI_MCA_orte_*",
    "OMPI_MCA_pmix",
    "MPI_LOCAL*",
    "HYDI_*",
    "I_MPI_PMI",
    "I_MPI_PMI_LIBRARY",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_GTIDS",
    "SLURM_TASK_PID",
    "SLURM_CPU_BIND*",
    NULL,
};

static const char *const of_a_node[] = {
    "HOSTNAME",      "HOST",
    "SLURMD_*",      "SLURM_NODEID",
    "SLURM_STEP*",   "SLURM_TOPOLOGY_*",
    "*_ON_NODE",     "SSH_*",
    "DISPLAY",       "XDG_RUNTIME_DIR",
    "XDG_SESSION_*", "DBUS_SESSION_BUS_ADDRESS",
    "KRB5CCNAME",    NULL,
};

static const char *const of_devices[] = {"*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
                                         "ZE_AFFINITY_MASK", NULL};

/* What Slurm's step has only because of how the daemons were started. */
static const char *const of_the_daemons[] = {
    "SLURM_JOB_NAME",
    "SLURM_OVERLAP",
    "SLURM_WHOLE",
    "SLURM_MPI_TYPE",
    "SLURM_EXPORT_ENV",
    "SLURM_DISTRIBUTION",
    "SLURM_GPUS",
    "SLURM_GPU_BIND",
    "SLURM_TRES_*",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_CPUS_PER_TASK",
    "SRUN_DEBUG",
    "SLURM_UMASK",
    "RANKENV_*",
    "_",
    "PWD",
    "OLDPWD",
    "SHLVL",
    NULL,
};

static struct env *own;

/* Building a set of globs would add a tenth of a millisecond to every launch. */
static bool fits(const char *name, const char *pattern)
{
    if (*pattern != '*') {
        while (*name && *name == *pattern)
            name++, pattern++;
        return *pattern == '*' || *name == *pattern;
    }
    size_t length = strlen(name);
    size_t tail = strlen(pattern + 1);
    return length >= tail && strcmp(name + length - tail, pattern + 1) == 0;
}

static bool fits_any(const char *name, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (fits(name, *patterns))
            return true;
    return false;
}

char **environment_split_words(ProtobufCBinaryData words, struct arena *arena)
{
    char *text = (char *)words.data;
    size_t count = 0;
    for (size_t at = 0; at < words.len; at += strlen(text + at) + 1)
        count++;
    char **list = check_oom(arena_alloc(arena, (count + 1) * sizeof *list));
    count = 0;
    for (size_t at = 0; at < words.len; at += strlen(text + at) + 1)
        list[count++] = text + at;
    list[count] = NULL;
    return list;
}

void environment_remember_own(void)
{
    own = check_oom(env_create(environ));
}

static void drop_launchers(struct env *env)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (fits_any(variable.name, of_a_launcher) && !text_after(variable.name, "PMIX_MCA_"))
            env_unset(env, variable.name);
}

static bool is_for_ranks(const char *name)
{
    return text_after(name, "PMIX_MCA_") ||
           (!fits_any(name, of_a_launcher) && !fits_any(name, of_the_daemons));
}

static void move_to_this_node(struct env *env, bool forwards_devices)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (fits_any(variable.name, of_a_node) ||
            (!forwards_devices && fits_any(variable.name, of_devices)))
            env_unset(env, variable.name);
    if (slurm_changes_are_known(own))
        slurm_changes_repeat(own, env, is_for_ranks);
    for (size_t cursor = 0; env_next(own, &cursor, &variable);)
        if (fits_any(variable.name, of_a_node) ||
            (fits_any(variable.name, of_devices) && !env_get(env, variable.name)))
            env_set(env, variable.name, variable.value);
}

static void add_for_mpi(struct env *env, const struct job *job)
{
    env_set_number(env, "PMI_FD", SPAWN_PMI_FD);
    env_set_number(env, "PMI_SIZE", job->layout.size);
    env_set_number(env, "MPI_LOCALNRANKS", job->rank_count);
    env_set_number(env, "OMPI_COMM_WORLD_SIZE", job->layout.size);
    env_set_number(env, "OMPI_COMM_WORLD_LOCAL_SIZE", job->rank_count);
    /* MPICH 5 aborts when it is offered both PMI-1 and PMIx, unless told which. */
    env_set(env, "MPIR_CVAR_PMI_VERSION", "1");
    /* Without this Open MPI 4 ignores a PMIx server that it doesn't know, and runs alone. */
    env_set(env, "OMPI_MCA_schizo", "ompi");
    /* Makes Open MPI yield while it waits, as its own mpirun does. */
    if (job->rank_count > topology_usable_cpus() && !env_get(env, "OMPI_MCA_mpi_oversubscribe"))
        env_set(env, "OMPI_MCA_mpi_oversubscribe", "1");
}

struct environment *environment_create(struct job *job)
{
    struct environment *environment = xcalloc(1, sizeof *environment);
    environment->job = job;
    environment->layers = xcalloc(job->spec->n_maps, sizeof *environment->layers);
    environment->maps = xcalloc(job->spec->n_maps, sizeof(struct map *));
    environment->app_sizes = xcalloc(job->spec->n_apps, sizeof *environment->app_sizes);
    for (size_t i = 0; i < job->spec->n_apps; i++)
        environment->app_sizes[i] = job->spec->apps[i]->size;
    return environment;
}

static void forget_rank(struct environment *environment)
{
    for (size_t i = environment->job->spec->n_maps; i-- > 0;) {
        env_destroy(environment->layers[i].result);
        environment->layers[i].result = NULL;
    }
    env_destroy(environment->unmapped);
    environment->unmapped = NULL;
}

void environment_destroy(struct environment *environment)
{
    forget_rank(environment);
    for (size_t i = 0; i < environment->job->spec->n_maps; i++) {
        map_destroy((struct map *)environment->maps[i]);
        buffer_release(&environment->layers[i].matched);
    }
    env_destroy(environment->shared);
    free(environment->app_sizes);
    free(environment->maps);
    free(environment->layers);
    free(environment);
}

int environment_prepare(struct environment *environment, struct error *error)
{
    struct job *job = environment->job;
    for (size_t i = 0; i < job->spec->n_maps; i++) {
        ProtobufCBinaryData rules = job->spec->maps[i]->rules;
        if (!(environment->maps[i] = map_decode(rules.data, rules.len, error)))
            return -1;
        if (!environment->host_names && map_needs(environment->maps[i]) & MAP_NEEDS_HOST_NAMES)
            environment->host_names =
                check_oom(node_names_gather(getenv("SLURMD_NODENAME"), &job->arena));
    }
    bool is_head = job->tree->range.first == 0;
    environment->shared =
        check_oom(env_create(environment_split_words(job->spec->environment, &job->arena)));
    drop_launchers(environment->shared);
    if (!is_head)
        move_to_this_node(environment->shared, job->spec->forwards_devices);
    slurm_describe_launch(job, environment->shared);
    add_for_mpi(environment->shared, job);
    return 0;
}

const struct env *environment_shared(const struct environment *environment)
{
    return environment->shared;
}

static struct facts facts_of(const struct environment *environment, const struct rank *rank)
{
    const struct job *job = rank->job;
    return (struct facts){
        .launcher = NATIVE_LAUNCHER,
        .host = job->host,
        .host_names = environment->host_names,
        .rank = (int32_t)rank->number,
        .size = (int32_t)job->layout.size,
        .local_rank = (int32_t)rank->local,
        .local_size = (int32_t)job->rank_count,
        .app = (int32_t)rank->app,
        .root_host = job->spec->hosts[0],
        .root_addr = *job->spec->root_addr ? job->spec->root_addr : NULL,
        .interface = job->interface,
        .port = job->spec->port ? (int32_t)job->spec->port : FACT_UNKNOWN,
        .node_rank = (int32_t)job->node,
        .nodes = (int32_t)job->layout.nodes,
        .cross_rank = (int32_t)rank->cross_rank,
        .cross_size = (int32_t)rank->cross_size,
        .app_sizes = environment->app_sizes,
        .app_count = job->spec->n_apps,
    };
}

struct env *environment_for_rank(struct environment *environment, const struct rank *rank,
                                 struct error *error)
{
    const Step__Job *spec = environment->job->spec;
    forget_rank(environment);
    struct env *env = environment->unmapped = check_oom(env_copy(environment->shared));
    env_set(env, "PWD", spec->apps[rank->app]->folder);
    env_set_number(env, "PMI_RANK", rank->number);
    env_set_number(env, "MPI_LOCALRANKID", rank->local);
    env_set_number(env, "OMPI_COMM_WORLD_RANK", rank->number);
    env_set_number(env, "OMPI_COMM_WORLD_LOCAL_RANK", rank->local);
    env_set_number(env, "OMPI_COMM_WORLD_NODE_RANK", rank->local);
    slurm_describe_rank(rank, env);
    gpus_narrow(rank, env);
    if (pmix_host_add_variables(rank, env, error) < 0)
        return NULL;

    struct facts facts = facts_of(environment, rank);
    for (size_t i = 0; env && i < spec->n_maps; i++) {
        struct stacked_map *layer = &environment->layers[i];
        const char *id = *spec->maps[i]->id ? spec->maps[i]->id : UNDO_SITE_ID;
        struct application application = {environment->maps, spec->n_maps, i, id, &layer->matched};
        env = layer->result = map_apply(&application, &facts, env, error);
        facts.follows_outer_map = true;
    }
    return env;
}

ProtobufCBinaryData *environment_matched_scopes(struct environment *environment)
{
    size_t count = environment->job->spec->n_maps;
    ProtobufCBinaryData *list =
        check_oom(arena_alloc(&environment->job->arena, (count + 1) * sizeof *list));
    for (size_t i = 0; i < count; i++)
        list[i] = BYTES(environment->layers[i].matched.data, environment->layers[i].matched.size);
    return list;
}

void environment_merge_scopes(struct environment *environment, const Step__Started *started)
{
    for (size_t i = 0; i < environment->job->spec->n_maps && i < started->n_matched_scopes; i++)
        check_oom_status(bitset_merge(&environment->layers[i].matched,
                                      started->matched_scopes[i].data,
                                      started->matched_scopes[i].len));
}
