/* rankenv-slurm does the SPANK plugin's work, as the user and outside Slurm's processes:
 *
 *     rankenv-slurm task ARGV...   takes the map for a task
 *     rankenv-slurm batch FILE     publishes FILE for a batch script, until that ends
 *     rankenv-slurm check FILE     only reads FILE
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
#include "client/launchers/start.h"
#include "client/rpc/maps.h"
#include "client/rules/user_presets.h"
#include "proto/map/reader.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/program.h"

/* It becomes our own too, for HOME and the user's settings; but only now, past the loader. */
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

static int write_changes(const struct env *given, const struct env *wanted)
{
    struct buffer out = {0};
    start_list_changes(given, wanted, &out);
    bool written =
        !out.failed && !env_failed(wanted) && io_write_all(STDOUT_FILENO, out.data, out.size) == 0;
    buffer_release(&out);
    return written ? 0 : log_error("can't pass the environment to Slurm: %m");
}

static int task_main(const struct env *given, struct env *env, char **argv)
{
    static struct srun_task task;
    struct error error;
    const struct env *wanted =
        srun_task_begin(&task, env, &error) < 0 ? NULL : srun_task_apply(&task, env, argv, &error);
    if (wanted && inject_confirm(&task.injection, &error) == 0)
        return write_changes(given, wanted);
    return srun_task_fail(&task, given, &error);
}

static void warn(void *unused, const char *text)
{
    log_error("warning: %s", text);
}

static int read_map(struct map *map, const char *file, const struct env *env, map_warner *warner,
                    struct error *error)
{
    struct env *plain = check_oom(env_copy(env));
    hooks_disarm(plain);
    struct map_reader *reader = check_oom(map_reader_create(
        map, &(struct map_reader_options){
                 .head = plain, .find_preset = user_presets_find, .warn = warner}));
    int result = map_reader_word(reader, "file", file, error);
    if (result == 0)
        map_reader_finish(reader);
    map_reader_destroy(reader);
    env_destroy(plain);
    return result;
}

/* Our parent is about to become the batch script. */
static int publish(const struct map *map, struct env *env, struct error *error)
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

static int file_main(const struct env *given, struct env *env, const char *file, bool only_check)
{
    struct error error;
    struct map *map = check_oom(map_create());
    int result = strcmp(file, "-") == 0
                     ? error_set(&error, "sbatch --rankenv needs a file, not stdin")
                     : read_map(map, file, env, only_check ? warn : NULL, &error);
    if (result == 0 && !only_check && env_get(env, QUEUED_VARIABLE))
        result = queued_resume(env, getppid(), &error);
    if (result == 0 && !only_check)
        result = publish(map, env, &error);
    map_destroy(map);
    return result < 0 ? log_error("%s", error.text) : write_changes(given, env);
}

int main(int argc, char **argv)
{
    static struct env *given;
    static struct env *env;
    bool task = argc >= 2 && strcmp(argv[1], "task") == 0;
    if (!task && (argc != 3 || (strcmp(argv[1], "batch") != 0 && strcmp(argv[1], "check") != 0)))
        return log_error("rankenv-slurm is for the SPANK plugin to call");
    process_close_from(STDERR_FILENO + 1);
    given = read_environment();
    hooks_leave_process();
    env = check_oom(env_copy(given));
    if (task && !env_get(env, SRUN_TICKET_VARIABLE))
        return 0;
    return task ? task_main(given, env, argv + 2)
                : file_main(given, env, argv[2], strcmp(argv[1], "check") == 0);
}
