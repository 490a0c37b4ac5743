/* Has each launcher in PATH start a rank or two with a map, and believes the ranks and their
 * receipts. They take turns: launchers of one family share session folders. */
#include <ftw.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/doctor/interrupt.h"
#include "client/cli/doctor/recipes.h"
#include "client/cli/doctor/timed_command.h"
#include "client/inject/publish.h"
#include "client/launchers/hooks.h"
#include "proto/map/reader.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

#define VARIABLE "DOCTOR_SAYS"
#define VALUE "the map came"

/* Open MPI 5 may hang if its ranks exit at once. */
#define RANK_CODE "echo \"$" VARIABLE "\"; /bin/sleep 0.3"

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
    argv_init(&task.command, check_oom(trial->command.words));
    if (!trial->recipe->takes_shell_code) {
        argv_add(&task.command, "/bin/sh");
        argv_add(&task.command, "-c");
    }
    argv_add(&task.command, RANK_CODE);
    tasks_run(&task, 1, trial->doctor->limit_ms);
    return task;
}

/* Returns the map's last status, or NULL if it couldn't be published or was lost. */
static const Wire__Status *launch_with_map(const struct trial *trial, struct task *task,
                                           struct arena *arena, struct error *error)
{
    static const char rules[] = VARIABLE "=" VALUE;
    struct map_handle handle;
    struct env *env = check_oom(env_copy(trial->doctor->env));
    struct map *map = check_oom(
        map_from_text("doctor", rules, strlen(rules), &(struct map_reader_options){0}, error));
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

static void praise(const struct trial *trial, const Wire__Status *status, bool by_exec)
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
    if (by_exec)
        buffer_format(&routes,
                      ", but only through rankenv exec; always write %s ... rankenv exec ./app",
                      trial->recipe->name);
    findings_add(&trial->doctor->findings, by_exec ? LEVEL_WARNING : LEVEL_OK, "launcher",
                 "%s: a map reached %s", trial->path, buffer_text(&routes));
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

static void judge(const struct trial *trial, const struct task *task, const Wire__Status *status,
                  bool by_exec)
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
                     "%s gave the map to %zu of %zu ranks; check that it keeps the environment, or "
                     "write %s ... rankenv exec --ticket \"$" TICKET_VARIABLE "\" ./app",
                     trial->path, reached, trial->ranks, trial->recipe->name);
    else
        praise(trial, status, by_exec);
}

static void add_exec(struct argv *command)
{
    struct error error;
    char path[PATH_MAX];
    check_oom_status(install_path(INSTALL_CLI, path, &error));
    argv_add(command, path);
    argv_add(command, "exec");
}

static void launch_and_judge(struct trial *trial)
{
    struct error error;
    struct arena arena = {0};
    struct task task = {0};
    const Wire__Status *status = launch_with_map(trial, &task, &arena, &error);
    bool by_exec = status && trial->may_lack_hook && task_succeeded(&task) && !status->n_launches;
    if (by_exec) {
        task_release(&task);
        add_exec(&trial->command);
        status = launch_with_map(trial, &task, &arena, &error);
    }
    if (status)
        judge(trial, &task, status, by_exec);
    else
        findings_add(&trial->doctor->findings, LEVEL_FAILED, "launcher", "%s: %s", trial->path,
                     error.text);
    task_release(&task);
    arena_release(&arena);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where)
{
    return remove(path);
}

static void try_launcher(struct trial *trial)
{
    const struct recipe *recipe = trial->recipe;
    const char *lack = recipe->lacks ? recipe->lacks(trial->doctor) : NULL;
    if (lack) {
        findings_add(&trial->doctor->findings, LEVEL_SKIPPED, "launcher", "%s needs %s",
                     trial->path, lack);
        return;
    }
    choose_hosts(trial);
    argv_add(&trial->command, trial->path);
    recipe->place(trial);
    launch_and_judge(trial);
    if (*trial->scratch)
        nftw(trial->scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    argv_release(&trial->command);
    buffer_release(&trial->hosts);
}

void check_launchers(struct doctor *doctor)
{
    /* The ranks only echo, and may share CPUs with a job that is running. */
    static const char *const allowances[] = {
        "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "PRTE_ALLOW_RUN_AS_ROOT",
        "PRTE_ALLOW_RUN_AS_ROOT_CONFIRM", "SLURM_OVERLAP"};
    struct table tried = {0};
    struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(allowances); i++)
        env_set(doctor->env, allowances[i], "1");
    interrupt_defer();
    for (const struct recipe *recipe = recipes; recipe->name && !interrupt_is_pending(); recipe++) {
        struct error absent;
        char real[PATH_MAX];
        struct trial trial = {.doctor = doctor, .recipe = recipe};
        if (exec_find(recipe->name, env_get(doctor->env, "PATH"), trial.path, &absent) != 0 ||
            !realpath(trial.path, real) || table_get(&tried, real))
            continue;
        char *key = check_oom(arena_strdup(&arena, real));
        check_oom_status(table_put(&tried, key, key));
        try_launcher(&trial);
    }
    if (!tried.count)
        findings_add(&doctor->findings, LEVEL_SKIPPED, "launcher",
                     "none is in PATH; load your MPI's module, or use rankenv launch");
    table_release(&tried);
    arena_release(&arena);
}
