/* Has each launcher in PATH start a rank or two with a map, and believes the ranks and their
 * receipts. They take turns: launchers of one family share session folders. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/doctor/checks.h"
#include "client/cli/doctor/tasks.h"
#include "client/common/dvm.h"
#include "client/launchers/hooks.h"
#include "proto/base/exec.h"
#include "proto/base/program.h"
#include "proto/base/table.h"
#include "proto/base/text.h"
#include "proto/map/reader.h"

#define VARIABLE "DOCTOR_SAYS"
#define VALUE "the map came"

/* Open MPI 5 may hang if its ranks exit at once. */
#define RANK_CODE "echo \"$" VARIABLE "\"; sleep 0.3"

struct trial {
    struct doctor *doctor;
    const struct kind *kind;
    char path[PATH_MAX];
    struct buffer hosts; /* with commas; empty leaves the choice to the launcher */
    size_t ranks;
    struct command command;
};

struct kind {
    const char *name;
    void (*place)(struct trial *trial);
    bool needs_dvm;
};

static void add_words(struct command *command, const char *const *words)
{
    for (; *words; words++)
        command_add(command, *words);
}

static void add_count(struct command *command, const char *option, size_t count)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", count);
    add_words(command, (const char *[]){option, digits, NULL});
}

void add_srun_placement(struct command *command, const char *nodes, size_t count)
{
    add_words(command, (const char *[]){"--job-name=rankenv", "--overlap", "--whole",
                                        "--ntasks-per-node=1", "--cpu-bind=none", "--mpi=none",
                                        "--chdir=/", "--quiet", "--nodelist", nodes, NULL});
    add_count(command, "--nodes", count);
    add_count(command, "--ntasks", count);
}

/* Outside a job it takes the smallest there is, and only if that needs no queueing. */
static void place_srun(struct trial *trial)
{
    if (trial->hosts.size && env_get(trial->doctor->env, "SLURM_JOB_ID")) {
        add_srun_placement(&trial->command, buffer_text(&trial->hosts), trial->ranks);
        return;
    }
    trial->ranks = 1;
    add_words(&trial->command, (const char *[]){"--job-name=rankenv", "--immediate=5", "--time=1",
                                                "--ntasks=1", "--chdir=/", "--quiet", NULL});
}

static void place_open_mpi(struct trial *trial)
{
    add_words(&trial->command, (const char *[]){"--bind-to", "none", NULL});
    if (trial->hosts.size)
        add_words(&trial->command, (const char *[]){"-H", buffer_text(&trial->hosts), NULL});
    add_count(&trial->command, "-n", trial->ranks);
}

static void place_hydra(struct trial *trial)
{
    if (trial->hosts.size)
        add_words(&trial->command,
                  (const char *[]){"-ppn", "1", "-hosts", buffer_text(&trial->hosts), NULL});
    add_count(&trial->command, "-n", trial->ranks);
}

static void place_anywhere(struct trial *trial)
{
    trial->ranks = 1;
    add_count(&trial->command, "-n", 1);
}

/* The DVM has nodes of its own, which need no open port. */
static void place_in_dvm(struct trial *trial)
{
    trial->ranks = 2;
    add_words(&trial->command, (const char *[]){"--bind-to", "none", "--map-by",
                                                "node:oversubscribe", "-n", "2", NULL});
}

/* Several launchers go by these names. */
static void place_mpi(struct trial *trial)
{
    char *version = task_ask_version(trial->path, trial->doctor->env, trial->doctor->limit_ms);
    if (strstr(version, "HYDRA") || strstr(version, "Intel(R)"))
        place_hydra(trial);
    else if (strstr(version, "Open MPI") || strstr(version, "OpenRTE"))
        place_open_mpi(trial);
    else
        place_anywhere(trial);
    free(version);
}

static const struct kind kinds[] = {
    {"srun", place_srun, false},           {"mpirun", place_mpi, false},
    {"mpiexec", place_mpi, false},         {"mpirun.openmpi", place_open_mpi, false},
    {"mpiexec.hydra", place_hydra, false}, {"prterun", place_open_mpi, false},
    {"prun", place_in_dvm, true},
};

/* The first and the last, so that one is likely to be the head and the other is not. */
static void choose_hosts(struct trial *trial)
{
    const struct hosts *sound = &trial->doctor->sound;
    trial->ranks = sound->count > 1 ? 2 : 1;
    if (sound->count)
        buffer_add_text(&trial->hosts, sound->items[0].name);
    if (sound->count > 1)
        buffer_format(&trial->hosts, ",%s", sound->items[sound->count - 1].name);
}

static struct task launch(const struct trial *trial, struct env *env)
{
    struct task task = {.env = env};
    command_init(&task.command, must(trial->command.argv));
    tasks_run(&task, 1, trial->doctor->limit_ms);
    return task;
}

/* Returns the map's last status, or NULL if it couldn't be published or was lost. */
static const Wire__Status *launch_with_map(const struct trial *trial, struct task *task,
                                           struct arena *arena, struct error *error)
{
    static const char rules[] = VARIABLE "=" VALUE;
    struct map_handle handle;
    struct env *env = must(env_copy(trial->doctor->env));
    struct map *map =
        must(map_from_text("doctor", rules, strlen(rules), &(struct map_reader_options){0}, error));
    const Wire__Summary *summary =
        maps_publish(&handle.daemon, map, &(struct publication){.held = true}, env, arena, error);
    const Wire__Status *status = NULL;
    if (summary && hooks_turn_on(env, summary->ticket, error) == 0) {
        text_copy(handle.ticket, sizeof handle.ticket, summary->ticket);
        *task = launch(trial, env);
        status = maps_withdraw(&handle, arena, error);
    }
    daemon_close(&handle.daemon);
    map_destroy(map);
    env_destroy(env);
    return status;
}

static size_t count_echoes(const struct task *task)
{
    size_t count = 0;
    for (const char *at = buffer_text(&task->output); (at = strstr(at, VALUE)); at++)
        count++;
    return count;
}

static void praise(const struct trial *trial, const Wire__Status *status)
{
    struct buffer routes = {0};
    for (size_t i = 0; i < status->n_launches; i++) {
        for (size_t j = 0; j < status->launches[i]->n_receipts; j++) {
            const Wire__Receipt *receipt = status->launches[i]->receipts[j];
            if (receipt->outcome == WIRE__OUTCOME__TOOK)
                buffer_format(&routes, "%s%s %s%s", routes.size ? " and " : "", receipt->host,
                              *receipt->transport ? "over " : "locally", receipt->transport);
        }
    }
    findings_add(&trial->doctor->findings, LEVEL_OK, "launcher", "%s: a map reached %s",
                 trial->path, buffer_text(&routes));
    buffer_release(&routes);
}

static const Wire__Receipt *find_refusal(const Wire__Status *status)
{
    for (size_t i = 0; i < status->n_launches; i++)
        for (size_t j = 0; j < status->launches[i]->n_receipts; j++)
            if (status->launches[i]->receipts[j]->outcome == WIRE__OUTCOME__FAILED)
                return status->launches[i]->receipts[j];
    return NULL;
}

static void describe_end(const struct trial *trial, const struct task *task, char *text,
                         size_t size)
{
    if (task->end == TASK_TIMED_OUT)
        snprintf(text, size, "no end within %" PRId64 " s", trial->doctor->limit_ms / 1000);
    else
        task_summarise(task, text, size);
}

/* Whether the fault is ours shows by launching again without a map. */
static void blame(const struct trial *trial, const struct task *with_map)
{
    char end[400];
    struct findings *findings = &trial->doctor->findings;
    struct task bare = launch(trial, trial->doctor->env);
    describe_end(trial, task_succeeded(&bare) ? with_map : &bare, end, sizeof end);
    if (task_succeeded(&bare))
        findings_add(findings, LEVEL_FAILED, "launcher",
                     "%s works alone, but not with a map (%s); run rankenv doctor in a job or with "
                     "-H, to check the nodes that it uses",
                     trial->path, end);
    else
        findings_add(findings, LEVEL_WARNING, "launcher",
                     "%s can't start a rank even without rankenv (%s); if you use it, run rankenv "
                     "doctor where it works, such as in a job",
                     trial->path, end);
    task_release(&bare);
}

static void judge(const struct trial *trial, const struct task *task, const Wire__Status *status)
{
    struct findings *findings = &trial->doctor->findings;
    const Wire__Receipt *refusal = find_refusal(status);
    size_t echoes = count_echoes(task);
    size_t reached = status->took < echoes ? status->took : echoes;
    if (refusal)
        findings_add(findings, LEVEL_FAILED, "launcher", "%s: a rank on %s got no map: %s",
                     trial->path, refusal->host, refusal->reason);
    else if (!task_succeeded(task))
        blame(trial, task);
    else if (reached < trial->ranks)
        findings_add(findings, LEVEL_FAILED, "launcher",
                     "%s gave the map to %zu of %zu ranks, so it bypasses the hook; put rankenv "
                     "exec before the program: %s ... rankenv exec ./app",
                     trial->path, reached, trial->ranks, trial->kind->name);
    else
        praise(trial, status);
}

static void try_launcher(struct trial *trial)
{
    struct error error;
    struct arena arena = {0};
    struct task task = {0};
    choose_hosts(trial);
    command_add(&trial->command, trial->path);
    trial->kind->place(trial);
    add_words(&trial->command, (const char *[]){"/bin/sh", "-c", RANK_CODE, NULL});
    const Wire__Status *status = launch_with_map(trial, &task, &arena, &error);
    if (status)
        judge(trial, &task, status);
    else
        findings_add(&trial->doctor->findings, LEVEL_FAILED, "launcher", "%s: %s", trial->path,
                     error.text);
    task_release(&task);
    arena_release(&arena);
    command_release(&trial->command);
    buffer_release(&trial->hosts);
}

void check_launchers(struct doctor *doctor)
{
    bool dvm_runs = dvm_transport(WIRE__TRANSPORT__TRANSPORT_AUTO, doctor->env) ==
                    WIRE__TRANSPORT__TRANSPORT_PMIX;
    struct table tried = {0};
    struct arena arena = {0};
    /* The ranks only echo, and may share CPUs with a job that is running. */
    env_set(doctor->env, "OMPI_ALLOW_RUN_AS_ROOT", "1");
    env_set(doctor->env, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    env_set(doctor->env, "PRTE_ALLOW_RUN_AS_ROOT", "1");
    env_set(doctor->env, "PRTE_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
    env_set(doctor->env, "SLURM_OVERLAP", "1");
    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        struct error absent;
        char real[PATH_MAX];
        struct trial trial = {.doctor = doctor, .kind = kind};
        if (exec_find(kind->name, env_get(doctor->env, "PATH"), trial.path, &absent) != 0 ||
            !realpath(trial.path, real) || table_get(&tried, real))
            continue;
        char *key = must(arena_strdup(&arena, real));
        must_succeed(table_put(&tried, key, key));
        if (kind->needs_dvm && !dvm_runs)
            findings_add(&doctor->findings, LEVEL_SKIPPED, "launcher", "%s needs a running DVM",
                         trial.path);
        else
            try_launcher(&trial);
    }
    if (!tried.count)
        findings_add(&doctor->findings, LEVEL_SKIPPED, "launcher",
                     "none is in PATH; load your MPI's module, or use rankenv launch");
    table_release(&tried);
    arena_release(&arena);
}
