/* rankenv-slurm does the SPANK plugin's work, as the user and outside Slurm's processes:
 *
 *     rankenv-slurm task ARGV...   applies the map for a task
 *     rankenv-slurm batch FILE     publishes FILE for a batch script, until that ends
 *     rankenv-slurm submit FILE    checks FILE for sbatch, and marks the job as needing it
 *
 * plugin.c describes what comes in and goes out. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/inject/publish.h"
#include "client/launchers/hooks.h"
#include "client/launchers/slurm/queued.h"
#include "client/launchers/slurm/srun.h"
#include "client/launchers/slurm/task.h"
#include "client/rpc/maps.h"
#include "proto/map/presets.h"
#include "proto/map/reader.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/program.h"

/* Reads the task's environment from stdin, and makes it our own too, for HOME and the user's
 * settings. The plugin starts us with an empty one, so that no LD_* variable reaches the loader. */
static struct env *read_environment(void)
{
    static struct buffer block;
    static struct buffer list;
    if (io_read_all(STDIN_FILENO, &block) < 0)
        exit(log_error("can't read the task's environment: %m"));
    for (size_t at = 0; at < block.size; at += strlen(block.data + at) + 1)
        check_oom_status(buffer_append(&list, &(char *){block.data + at}, sizeof(char *)));
    check_oom_status(buffer_append(&list, &(char *){NULL}, sizeof(char *)));
    environ = (void *)list.data;
    return check_oom(env_create(environ));
}

/* Releases the changes, and returns the exit status. */
static int send_changes(struct buffer *changes)
{
    int status = 0;
    if (io_write_all(STDOUT_FILENO, changes->data, changes->size) < 0)
        status = log_error("can't pass the environment to Slurm: %m");
    buffer_release(changes);
    return status;
}

static int task_main(const struct env *given, struct env *env, char **argv)
{
    static struct srun_task task;
    static struct change_list changes = {.write = start_write_changes};
    struct error error;

    if (!env_get(env, SRUN_TICKET_VARIABLE))
        return 0;
    task.start.argv = argv;
    changes.given = given;
    if (srun_task_begin(&task, env, &error) < 0)
        return srun_task_fail(&task, given, &error);
    if (srun_task_list_changes(&task, env, &changes, &error) < 0)
        return srun_task_fail(&task, given, &error);
    return send_changes(&changes.text);
}

static void print_warning(void *unused, const char *text)
{
    log_error("warning: %s", text);
}

static int read_map(struct map *map, const char *file, const struct env *env, map_warner *warner,
                    struct error *error)
{
    if (strcmp(file, "-") == 0)
        return error_set(error, "sbatch --rankenv needs a file, not stdin");
    struct env *plain = check_oom(env_copy(env));
    hooks_disarm(plain);
    struct map_reader *reader = check_oom(map_reader_create(
        map, &(struct map_reader_options){
                 .head = plain, .find_preset = presets_find_for_user, .warn = warner}));
    int result = map_reader_word(reader, "file", file, error);
    if (result == 0)
        map_reader_finish(reader);
    map_reader_destroy(reader);
    env_destroy(plain);
    return result;
}

/* The map ends with our parent, which is about to become the batch script. */
static int publish_for_script(const struct map *map, struct env *env, struct error *error)
{
    struct arena arena = {0};
    struct daemon daemon;
    const Wire__Summary *summary = maps_publish(
        &daemon, map, &(struct publication){.ends_with = getppid()}, env, &arena, error);
    int result = summary ? hooks_turn_on(env, summary->ticket, error) : -1;
    daemon_close(&daemon);
    arena_release(&arena);
    return result;
}

/* Until batch_main has removed the mark, the shim refuses to start the job's script. */
static int mark_job(struct env *env, const char *file, struct error *error)
{
    env_set(env, SPANK_PENDING_VARIABLE, file);
    if (env_get(env, QUEUED_VARIABLE))
        return 0;
    if (hooks_turn_on(env, QUEUED_TICKET, error) < 0)
        return -1;
    /* This is set after the hooks have recorded what they saw, so that the shim finds it new. */
    env_set(env, QUEUED_VARIABLE, "");
    return 0;
}

/* Maps that were in force at the submission go outside the file's. */
static int resume_outer_maps(struct env *env, struct error *error)
{
    const char *queued = env_get(env, QUEUED_VARIABLE);
    env_unset(env, SPANK_PENDING_VARIABLE);
    if (!queued)
        return 0;
    if (*queued)
        return queued_resume(env, getppid(), error);
    env_unset(env, QUEUED_VARIABLE);
    hooks_disarm(env);
    return 0;
}

static int submit_main(const struct env *given, struct env *env, const char *file)
{
    struct error error;
    struct buffer changes = {0};
    struct map *map = check_oom(map_create());
    int result = read_map(map, file, env, print_warning, &error);
    map_destroy(map);
    if (result == 0 && mark_job(env, file, &error) == 0 &&
        start_write_changes(given, env, &changes, &error) == 0)
        return send_changes(&changes);
    buffer_release(&changes);
    return log_error("%s", error.text);
}

static int batch_main(const struct env *given, struct env *env, const char *file)
{
    struct error error;
    struct buffer changes = {0};
    struct map *map = check_oom(map_create());
    int result = -1;

    if (read_map(map, file, env, NULL, &error) < 0)
        goto out;
    if (resume_outer_maps(env, &error) < 0)
        goto out;
    if (publish_for_script(map, env, &error) < 0)
        goto out;
    result = start_write_changes(given, env, &changes, &error);
out:
    map_destroy(map);
    if (result == 0)
        return send_changes(&changes);
    buffer_release(&changes);
    return log_error("%s", error.text);
}

int main(int argc, char **argv)
{
    bool is_task = argc >= 2 && strcmp(argv[1], "task") == 0;
    bool is_batch = argc == 3 && strcmp(argv[1], "batch") == 0;
    bool is_submit = argc == 3 && strcmp(argv[1], "submit") == 0;
    if (!is_task && !is_batch && !is_submit)
        return log_error("rankenv-slurm is for the SPANK plugin to call");
    process_close_from(STDERR_FILENO + 1);
    struct env *given = read_environment();
    hooks_leave_process();
    struct env *env = check_oom(env_copy(given));
    int status;
    if (is_task)
        status = task_main(given, env, argv + 2);
    else if (is_batch)
        status = batch_main(given, env, argv[2]);
    else
        status = submit_main(given, env, argv[2]);
    env_destroy(env);
    env_destroy(given);
    return status;
}
