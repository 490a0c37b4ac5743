/* Each stage of a rank's environment borrows the strings of the one before, so all of them are kept
 * until the next rank's turn. */
#include "daemon/step/ranks/rank_env.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/step/base/topology.h"
#include "daemon/step/pmix/pmix_host.h"
#include "daemon/step/ranks/gpus.h"
#include "daemon/step/ranks/spawn_env.h"
#include "proto/hosts/hosts.h"
#include "proto/hosts/node_names.h"
#include "proto/map/constants.h"
#include "proto/map/eval.h"
#include "proto/map/undo.h"
#include "proto/step/slurm_changes.h"
#include "proto/util/bitset.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"
#include "proto/wire/receipts.h"

struct map_result {
    struct buffer matched_scopes; /* by all ranks so far */
    struct env *env;              /* of the latest rank */
};

struct rank_env {
    struct job *job;
    struct env *shared;
    struct env *last_defaults; /* for what the maps leave unset */
    struct env *before_maps;   /* of the latest rank */
    const struct map **maps;
    struct constants constants;
    struct map_result *results; /* for each map */
    uint32_t *app_sizes;        /* by step_map_app */
    size_t app_count;
    unsigned needs;         /* of all the maps */
    const char *host_names; /* NULL unless a map needs them */
};

/* In these patterns a star stands only at the start or at the end. */

/* What a launcher sets to describe its own launch. */
static const char *const launcher_variables[] = {
    "PMIX_*",
    "PMI_*",
    "OMPI_COMM_WORLD_*",
    "OMPI_UNIVERSE_SIZE",
    "OMPI_PARENT_PORT",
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
    "FLUX_TASK_*",
    NULL,
};

/* What is true only on the node where it was set, and not by a login. */
static const char *const node_variables[] = {
    "SLURMD_*",
    "SLURM_NODEID",
    "SLURM_STEP*",
    "SLURM_TOPOLOGY_*",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SLURM_SHARDS_ON_NODE",
    "FLUX_URI",
    "SGE_JOB_SPOOL_DIR",
    "SGE_BINDING",
    "SGE_HGR_*",
    NULL,
};

static const char *const device_variables[] = {"*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
                                               "ZE_AFFINITY_MASK", NULL};

/* What Slurm's step has only because of how the daemons were started. */
static const char *const bootstrap_variables[] = {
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

static struct env *own_env;

void rank_env_save_own(void)
{
    own_env = check_oom(env_create(environ));
}

/* Every variable meets some fifty patterns before the first rank can start. fnmatch takes four
 * times as long as this, which would add a tenth of a millisecond to every launch. */
static bool matches_pattern(const char *name, const char *pattern)
{
    if (*pattern == '*') {
        size_t length = strlen(name);
        size_t suffix_length = strlen(pattern + 1);
        return length >= suffix_length && strcmp(name + length - suffix_length, pattern + 1) == 0;
    }
    size_t same = 0;
    while (name[same] && name[same] == pattern[same])
        same++;
    return pattern[same] == '*' || name[same] == pattern[same];
}

static bool matches_any(const char *name, const char *const *patterns)
{
    for (; *patterns; patterns++)
        if (matches_pattern(name, *patterns))
            return true;
    return false;
}

/* PMIX_MCA_* are the user's settings for PMIx, and describe no launch. */
static bool is_launcher_variable(const char *name)
{
    return matches_any(name, launcher_variables) && !text_after(name, "PMIX_MCA_");
}

static bool is_meant_for_ranks(const char *name)
{
    return !is_launcher_variable(name) && !matches_any(name, bootstrap_variables);
}

static void unset_launcher_variables(struct env *env)
{
    struct env_variable variable;
    size_t cursor = 0;
    while (env_next(env, &cursor, &variable))
        if (is_launcher_variable(variable.name))
            env_unset(env, variable.name);
}

static void unset_head_variables(struct env *env, const Step__Job *spec, bool by_srun)
{
    char host[HOST_SIZE];
    local_host(host);
    bool is_elsewhere = strcmp(host, spec->login_host) != 0;
    bool has_hostname = env_get(env, "HOSTNAME");
    struct env_variable variable;
    size_t cursor = 0;
    while (env_next(env, &cursor, &variable)) {
        if (matches_any(variable.name, node_variables) ||
            (is_elsewhere && step_is_login_variable(variable.name, by_srun)) ||
            (!spec->forwards_devices && matches_any(variable.name, device_variables)))
            env_unset(env, variable.name);
    }
    /* Even on the launch's own node it may be another's, since srun copies it to its tasks. */
    if (has_hostname)
        env_set(env, "HOSTNAME", host);
}

static void set_node_variables(struct env *env, bool by_srun)
{
    if (by_srun)
        slurm_changes_repeat(own_env, env, is_meant_for_ranks);
    struct env_variable variable;
    size_t cursor = 0;
    while (env_next(own_env, &cursor, &variable)) {
        if (matches_any(variable.name, node_variables) ||
            step_is_login_variable(variable.name, by_srun) ||
            (matches_any(variable.name, device_variables) && !env_get(env, variable.name)))
            env_set(env, variable.name, variable.value);
    }
}

/* In Slurm's form, such as "2(x3),1". */
static void set_tasks_per_node(struct env *env, const char *name, const Step__Job *spec)
{
    struct buffer text = {0};
    size_t first = 0;
    while (first < spec->n_counts) {
        size_t end = first + 1;
        while (end < spec->n_counts && spec->counts[end] == spec->counts[first])
            end++;
        buffer_format(&text, "%s%u", first ? "," : "", spec->counts[first]);
        if (end - first > 1)
            buffer_format(&text, "(x%zu)", end - first);
        first = end;
    }
    env_set_buffer(env, name, &text);
}

static bool has_even_counts(const Step__Job *spec)
{
    for (size_t node = 1; node < spec->n_counts; node++)
        if (spec->counts[node] != spec->counts[0])
            return false;
    return true;
}

static void set_step_nodelist(struct env *env, const Step__Job *spec)
{
    struct buffer text = {0};
    struct hosts hosts = {.items = xcalloc(spec->n_hosts, sizeof *hosts.items),
                          .count = spec->n_hosts};
    for (size_t i = 0; i < spec->n_hosts; i++)
        hosts.items[i].name = spec->hosts[i];
    hosts_fold_for_slurm(&hosts, &text);
    env_set_buffer(env, "SLURM_STEP_NODELIST", &text);
    hosts_release(&hosts);
}

/* Makes Slurm's variables describe this launch, and not the step that holds the daemons. */
static void set_slurm_launch_variables(struct env *env, const struct job *job)
{
    const Step__Job *spec = job->spec;
    env_set_number(env, "SLURM_NTASKS", job->layout.size);
    env_set_number(env, "SLURM_NPROCS", job->layout.size);
    env_set_number(env, "SLURM_STEP_NUM_TASKS", job->layout.size);
    env_set_number(env, "SLURM_NNODES", job->layout.nodes);
    env_set_number(env, "SLURM_STEP_NUM_NODES", job->layout.nodes);
    env_set_number(env, "SLURM_NODEID", job->node);
    set_tasks_per_node(env, "SLURM_TASKS_PER_NODE", spec);
    set_tasks_per_node(env, "SLURM_STEP_TASKS_PER_NODE", spec);
    set_step_nodelist(env, spec);
    /* Lightning takes it for the number of ranks on each node. */
    if (env_get(env, "SLURM_NTASKS_PER_NODE") && has_even_counts(spec))
        env_set_number(env, "SLURM_NTASKS_PER_NODE", job->rank_count);
    else
        env_unset(env, "SLURM_NTASKS_PER_NODE");
    struct buffer ranks = {0};
    for (uint32_t i = 0; i < job->rank_count; i++)
        buffer_format(&ranks, "%s%u", i ? "," : "", job->ranks[i].number);
    env_set_buffer(env, "SLURM_GTIDS", &ranks);
}

static void set_slurm_rank_variables(struct env *env, const struct rank *rank)
{
    const Step__App *app = job_app_of(rank);
    env_set_number(env, "SLURM_PROCID", rank->number);
    env_set_number(env, "SLURM_LOCALID", rank->local);
    if (rank->cpus && app->binding != STEP__BINDING__BIND_NONE)
        env_set_number(env, "SLURM_CPUS_PER_TASK", (unsigned long)hwloc_bitmap_weight(rank->cpus));
    else if (app->cpus_per_rank)
        env_set_number(env, "SLURM_CPUS_PER_TASK", app->cpus_per_rank);
}

static bool has_default_rule(const struct rank_env *builder, const char *name)
{
    for (size_t i = 0; i < builder->job->spec->n_maps; i++) {
        const struct map *map = builder->maps[i];
        for (size_t j = 0; map_has_kind(map, MAP_DEFAULT) && j < map_rule_count(map); j++)
            if (map_rule_at(map, j)->kind == MAP_DEFAULT &&
                strcmp(map_rule_at(map, j)->name, name) == 0)
                return true;
    }
    return false;
}

/* Sets it unless the user does. A map's own default must find it unset, so then ours comes last. */
static void set_default(struct rank_env *builder, const char *name, const char *value)
{
    if (!env_get(builder->shared, name))
        env_set(has_default_rule(builder, name) ? builder->last_defaults : builder->shared, name,
                value);
}

/* What Open MPI 5 needs to outlive a rank: only its ob1 layer notices a dead peer. */
static void turn_on_ulfm(struct rank_env *builder)
{
    set_default(builder, "OMPI_MCA_mpi_ft_enable", "1");
    set_default(builder, "OMPI_MCA_pml", "ob1");
    set_default(builder, "OMPI_MCA_btl_base_warn_peer_error", "0");
}

static void set_mpi_launch_variables(struct rank_env *builder)
{
    struct env *env = builder->shared;
    const struct job *job = builder->job;
    env_set_number(env, "PMI_FD", JOB_PMI_FD);
    env_set_number(env, "PMI_SIZE", job->layout.size);
    env_set_number(env, "MPI_LOCALNRANKS", job->rank_count);
    env_set_number(env, "OMPI_COMM_WORLD_SIZE", job->layout.size);
    env_set_number(env, "OMPI_COMM_WORLD_LOCAL_SIZE", job->rank_count);
    /* Open MPI 4 has the job's size without it. */
    if (job->spec->universe != job->layout.size)
        env_set_number(env, "OMPI_UNIVERSE_SIZE", job->spec->universe);
    if (job->spec->parent)
        env_set(env, "PMI_SPAWNED", "1");
    if (job->spec->keeps_going)
        turn_on_ulfm(builder);
    pmix_host_add_variables(job, env);
    /* MPICH 5 aborts when it is offered both PMI-1 and PMIx, unless told which. */
    env_set(env, "MPIR_CVAR_PMI_VERSION", "1");
    /* Without this Open MPI 4 ignores a PMIx server that it doesn't know, and runs alone. */
    env_set(env, "OMPI_MCA_schizo", "ompi");
    /* This makes Open MPI yield while it waits, as its own mpirun does. */
    if (job->rank_count > topology_usable_count())
        set_default(builder, "OMPI_MCA_mpi_oversubscribe", "1");
}

static void set_mpi_rank_variables(struct env *env, const struct rank *rank)
{
    env_set_number(env, "PMI_RANK", rank->number);
    env_set_number(env, "PMIX_RANK", rank->number);
    env_set_number(env, "MPI_LOCALRANKID", rank->local);
    env_set_number(env, "OMPI_COMM_WORLD_RANK", rank->number);
    env_set_number(env, "OMPI_COMM_WORLD_LOCAL_RANK", rank->local);
    env_set_number(env, "OMPI_COMM_WORLD_NODE_RANK", rank->local);
}

struct rank_env *rank_env_create(struct job *job)
{
    const Step__Job *spec = job->spec;
    struct rank_env *builder = xcalloc(1, sizeof *builder);
    builder->job = job;
    builder->last_defaults = check_oom(env_create(NULL));
    builder->results = xcalloc(spec->n_maps, sizeof *builder->results);
    builder->maps = xcalloc(spec->n_maps, sizeof(struct map *));
    builder->app_count = step_map_app(spec, spec->n_apps - 1) + 1;
    builder->app_sizes = xcalloc(builder->app_count, sizeof *builder->app_sizes);
    for (size_t i = 0; i < spec->n_apps; i++)
        builder->app_sizes[step_map_app(spec, i)] += spec->apps[i]->size;
    return builder;
}

static void free_latest_rank(struct rank_env *builder)
{
    for (size_t count = builder->job->spec->n_maps; count > 0; count--) {
        env_destroy(builder->results[count - 1].env);
        builder->results[count - 1].env = NULL;
    }
    env_destroy(builder->before_maps);
    builder->before_maps = NULL;
}

void rank_env_destroy(struct rank_env *builder)
{
    free_latest_rank(builder);
    for (size_t i = 0; i < builder->job->spec->n_maps; i++) {
        map_destroy((struct map *)builder->maps[i]);
        buffer_release(&builder->results[i].matched_scopes);
    }
    constants_release(&builder->constants);
    env_destroy(builder->shared);
    env_destroy(builder->last_defaults);
    free(builder->app_sizes);
    free(builder->maps);
    free(builder->results);
    free(builder);
}

static int decode_maps(struct rank_env *builder, struct error *error)
{
    struct job *job = builder->job;
    for (size_t i = 0; i < job->spec->n_maps; i++) {
        ProtobufCBinaryData rules = job->spec->maps[i]->rules;
        builder->maps[i] = map_decode(rules.data, rules.len, error);
        if (!builder->maps[i])
            return -1;
        builder->needs |= map_needs(builder->maps[i]);
    }
    check_oom_status(constants_find(&builder->constants, builder->maps, job->spec->n_maps));
    if (builder->needs & MAP_NEEDS_HOST_NAMES)
        builder->host_names = check_oom(node_names_gather(getenv("SLURMD_NODENAME"), &job->arena));
    return 0;
}

int rank_env_prepare(struct rank_env *builder, struct error *error)
{
    struct job *job = builder->job;
    /* A node that only passes the job on has no use for its maps. */
    if (job->rank_count && decode_maps(builder, error) < 0)
        return -1;
    struct env *env = check_oom(env_create(job_split_words(job, job->spec->environment)));
    builder->shared = env;
    unset_launcher_variables(env);
    if (!overlay_is_root(job->overlay)) {
        bool by_srun = slurm_changes_are_known(own_env);
        unset_head_variables(env, job->spec, by_srun);
        set_node_variables(env, by_srun);
    }
    if (*job->spec->slurm_job)
        set_slurm_launch_variables(env, job);
    set_mpi_launch_variables(builder);
    return 0;
}

const struct env *rank_env_shared(const struct rank_env *builder)
{
    return builder->shared;
}

static struct facts facts_of_rank(const struct rank_env *builder, const struct rank *rank)
{
    const struct job *job = rank->job;
    return (struct facts){
        .launcher = NATIVE_LAUNCHER,
        .host = job->host,
        .host_names = builder->host_names,
        .rank = (int32_t)rank->number,
        .size = (int32_t)job->layout.size,
        .local_rank = (int32_t)rank->local,
        .local_size = (int32_t)job->rank_count,
        .app = (int32_t)step_map_app(job->spec, rank->app),
        .root_host = job->spec->hosts[0],
        .root_addr = *job->spec->root_addr ? job->spec->root_addr : NULL,
        .interface = job->interface,
        .port = job->spec->port ? (int32_t)job->spec->port : FACT_UNKNOWN,
        .node_rank = (int32_t)job->node,
        .nodes = (int32_t)job->layout.nodes,
        .cross_rank = (int32_t)rank->cross_rank,
        .cross_size = (int32_t)rank->cross_size,
        .app_sizes = builder->app_sizes,
        .app_count = builder->app_count,
        .hardware = rank->hardware,
    };
}

static struct env *apply_maps(struct rank_env *builder, const struct rank *rank, struct env *env,
                              struct error *error)
{
    const Step__Job *spec = builder->job->spec;
    const struct constants *constants = &builder->constants;
    struct facts facts = facts_of_rank(builder, rank);
    for (size_t i = 0; i < spec->n_maps; i++) {
        struct map_result *result = &builder->results[i];
        const char *id = *spec->maps[i]->id ? spec->maps[i]->id : UNDO_SITE_ID;
        struct map_application application = {builder->maps,
                                              spec->n_maps,
                                              i,
                                              id,
                                              &result->matched_scopes,
                                              constants->values ? constants->rules[i] : NULL};
        result->env = map_apply(&application, &facts, env, error);
        if (!result->env)
            return NULL;
        env = result->env;
        facts.follows_outer_map = true;
    }
    if (constants->values)
        check_oom_status(env_merge_base(env, constants->values));
    return env;
}

/* Open MPI tells its children by a variable where their parent waits. */
static void apply_changes(const Step__App *app, struct env *env)
{
    for (size_t i = 0; i < app->n_changes; i++) {
        const char *name = app->changes[i]->name;
        if (!is_launcher_variable(name) || strcmp(name, "OMPI_PARENT_PORT") == 0)
            spawn_env_apply(app->changes[i], env);
    }
}

/* The rank's environment before the maps. The caller destroys it. */
static struct env *create_base(const struct rank_env *builder, const struct rank *rank)
{
    struct env *env = check_oom(env_copy(builder->shared));
    env_set(env, "PWD", job_app_of(rank)->folder);
    set_mpi_rank_variables(env, rank);
    if (*builder->job->spec->slurm_job)
        set_slurm_rank_variables(env, rank);
    gpus_narrow(rank, env);
    apply_changes(job_app_of(rank), env);
    return env;
}

struct env *rank_env_build(struct rank_env *builder, const struct rank *rank, struct error *error)
{
    free_latest_rank(builder);
    struct env *env = create_base(builder, rank);
    builder->before_maps = env;
    env = apply_maps(builder, rank, env, error);
    struct env_variable variable;
    for (size_t cursor = 0; env && env_next(builder->last_defaults, &cursor, &variable);)
        if (!env_get(env, variable.name))
            env_set(env, variable.name, variable.value);
    return env;
}

void rank_env_drop_inherited(struct rank_env *builder, const struct rank *rank, Step__Spawn *spawn,
                             struct arena *arena)
{
    struct error ignored;
    const struct env *started = rank_env_build(builder, rank, &ignored);
    for (size_t i = 0; started && i < spawn->n_apps; i++)
        spawn_env_keep_own_changes(spawn->apps[i]->app, rank, builder->before_maps, started, arena);
}

int rank_env_survey(const struct rank_env *builder, const struct rank *rank, struct survey *survey,
                    struct error *error)
{
    struct facts facts = facts_of_rank(builder, rank);
    struct env *env = create_base(builder, rank);
    *survey = (struct survey){.maps = builder->maps,
                              .map_count = builder->job->spec->n_maps,
                              .facts = &facts,
                              .before = env,
                              .enclosing = builder->shared};
    int result = survey_rank(survey, &builder->job->arena, error);
    survey->facts = NULL;
    survey->before = NULL;
    env_destroy(env);
    return result;
}

unsigned rank_env_needs(const struct rank_env *builder)
{
    return builder->needs;
}

bool rank_env_has_kind(const struct rank_env *builder, enum map_kind kind)
{
    for (size_t i = 0; i < builder->job->spec->n_maps; i++)
        if (map_has_kind(builder->maps[i], kind))
            return true;
    return false;
}

int rank_env_trace(const struct rank_env *builder, const struct rank *rank, struct trace *trace,
                   struct facts *facts, struct error *error)
{
    *facts = facts_of_rank(builder, rank);
    return trace_apply_all(trace, builder->maps, builder->job->spec->n_maps, facts,
                           builder->before_maps, error);
}

ProtobufCBinaryData *rank_env_matched_scopes(struct rank_env *builder)
{
    size_t count = builder->job->spec->n_maps;
    ProtobufCBinaryData *sets =
        check_oom(arena_alloc(&builder->job->arena, (count + 1) * sizeof *sets));
    for (size_t i = 0; i < count; i++) {
        const struct buffer *matched = &builder->results[i].matched_scopes;
        sets[i] = BYTES(matched->data, matched->size);
    }
    return sets;
}

void rank_env_merge_scopes(struct rank_env *builder, const Step__Started *started)
{
    for (size_t i = 0; i < builder->job->spec->n_maps && i < started->n_matched_scopes; i++) {
        ProtobufCBinaryData set = started->matched_scopes[i];
        check_oom_status(bitset_merge(&builder->results[i].matched_scopes, set.data, set.len));
    }
}
