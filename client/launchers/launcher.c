/* The helpers that the launchers' files share: reading a rank's facts from variables, numbering
 * apps, and ending a launch whose launcher would let the other ranks wait for a failed one. */
#include "client/launchers/launcher.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/step/shim.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/preload.h"
#include "proto/util/process.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

enum {
    MAX_APP_SIZES_LENGTH = 900 /* the list travels as part of one word of a remote command */
};

bool launcher_goes_by(const struct launcher *launcher, const char *name)
{
    return strcmp(launcher->name, name) == 0 ||
           (launcher->aliases && text_is_one_of(name, launcher->aliases));
}

int launcher_refuse_queueing(const char *command, struct error *error)
{
    return error_set(error,
                     "%s only queues the job, which can't keep this map; put rankenv inside the "
                     "job's script, and submit it without a map, or after RANKENV_TICKET=",
                     command);
}

bool launcher_is_at(const struct launcher *launcher, const char *path)
{
    char real[PATH_MAX];
    char sibling[PATH_MAX];
    struct preload_target target;
    if (!launcher->daemons || !realpath(path, real))
        return false;
    preload_inspect(&target, real, real);
    if (!target.is_elf)
        return false;
    int folder_length = (int)(text_basename(real) - real);
    for (const char *const *daemon = launcher->daemons; *daemon; daemon++) {
        int length = snprintf(sibling, sizeof sibling, "%.*s%s", folder_length, real, *daemon);
        if (length < PATH_MAX && access(sibling, X_OK) == 0)
            return text_is_one_of(target.name, launcher->programs);
    }
    return false;
}

int32_t launcher_fact(const struct env *env, const char *name)
{
    return (int32_t)text_number(env_get(env, name), FACTS_MAX_RANKS);
}

bool launcher_recall_facts(const struct env *env, struct injection *injection)
{
    if (!env_get(env, LAUNCH_VARIABLE) || !env_get(env, "RANKENV_LAUNCHER"))
        return false;
    injection->facts = FACTS_NONE;
    injection->facts.launcher = env_get(env, "RANKENV_LAUNCHER");
    const struct launcher *launcher = launcher_named(injection->facts.launcher);
    injection->facts.own_variables = launcher ? launcher->own_variables : NULL;
    injection->facts.rank = launcher_fact(env, "RANKENV_RANK");
    injection->facts.size = launcher_fact(env, "RANKENV_SIZE");
    injection->facts.local_rank = launcher_fact(env, "RANKENV_LOCAL_RANK");
    injection->facts.local_size = launcher_fact(env, "RANKENV_LOCAL_SIZE");
    injection->facts.app = launcher_fact(env, "RANKENV_APP");
    text_copy(injection->launch, sizeof injection->launch, env_get(env, LAUNCH_VARIABLE));
    return true;
}

bool launcher_variable_is_new(const struct env *env, const char *name)
{
    char digest[SHIM_DIGEST_SIZE];
    const char *seen = env_get(env, SHIM_SEEN_VARIABLE);
    const char *value = env_get(env, name);
    if (!value)
        return false;
    shim_digest(name, value, digest);
    return !seen || !strstr(seen, digest);
}

enum exec_kind launcher_classify_by_variables(const struct launcher *launcher,
                                              const struct env *env)
{
    struct injection scratch = {0};
    struct error ignored;
    for (const char *const *name = launcher->exec.variables; *name; name++) {
        if (!launcher_variable_is_new(env, *name))
            continue;
        return launcher->identify(env, &scratch, &ignored) == 0 ? EXEC_RANK : EXEC_UNRELATED;
    }
    return EXEC_UNRELATED;
}

void launcher_hash_launch_id(const struct env *env, const char *const *names, uint64_t salt,
                             struct injection *injection)
{
    uint64_t hash = salt;
    for (; *names; names++) {
        const char *value = env_get(env, *names);
        hash = hash * 31 + table_hash(value ? value : "");
    }
    snprintf(injection->launch, sizeof injection->launch, "%016" PRIx64, hash);
}

int launcher_begin_facts(const struct env *env, const char *launcher, const char *rank_name,
                         const char *size_name, struct injection *injection, struct error *error)
{
    injection->facts = FACTS_NONE;
    injection->facts.launcher = launcher;
    injection->facts.rank = launcher_fact(env, rank_name);
    injection->facts.size = size_name ? launcher_fact(env, size_name) : FACT_UNKNOWN;
    const char *unusable = NULL;
    if (injection->facts.rank < 0)
        unusable = rank_name;
    else if (injection->facts.size <= injection->facts.rank)
        unusable = size_name;
    if (!unusable)
        return 0;
    return error_set(error, "%s gave no usable %s; was this process started by it?", launcher,
                     unusable);
}

/* Reads the next number of a list, capped at FACTS_MAX_RANKS. Returns false at the list's end. */
static bool next_app_size(const char **sizes, long *size)
{
    char *end;
    const char *digits = *sizes ? strpbrk(*sizes, TEXT_DIGITS) : NULL;
    if (!digits)
        return false;
    *size = strtol(digits, &end, 10);
    if (*size > FACTS_MAX_RANKS)
        *size = FACTS_MAX_RANKS;
    *sizes = end;
    return true;
}

int32_t launcher_app_of_rank(const char *sizes, int32_t rank)
{
    long end = 0;
    long size;
    for (int32_t app = 0; next_app_size(&sizes, &size); app++) {
        end += size;
        if (rank < end)
            return app;
    }
    return FACT_UNKNOWN;
}

int32_t launcher_total_size(const char *sizes)
{
    long total = 0;
    long size;
    while (total < FACTS_MAX_RANKS && next_app_size(&sizes, &size))
        total += size;
    return total > 0 && total < FACTS_MAX_RANKS ? (int32_t)total : FACT_UNKNOWN;
}

void launcher_read_app_sizes(const struct env *env, struct facts *facts)
{
    const char *sizes = env_get(env, APP_SIZES_VARIABLE);
    if (facts->size > 0 && launcher_total_size(sizes) == facts->size)
        facts->app = launcher_app_of_rank(sizes, facts->rank);
}

void launcher_set_single_app(struct injection *injection)
{
    injection->only_app_size = (uint32_t)injection->facts.size;
    injection->facts.app = 0;
    injection->facts.app_sizes = &injection->only_app_size;
    injection->facts.app_count = 1;
}

void launcher_list_app_sizes(const struct argv *command, command_syntax *syntax,
                             int64_t (*option_size)(char *const *option), struct buffer *out)
{
    size_t start = out->size;
    int64_t size = 0;
    for (struct command_app app = {0}; command_next_app(command, syntax, &app);) {
        /* After an app of unknown size, nobody can tell where the next one begins. */
        if (size < 0 || !command_has_program(command, &app) || out->size > MAX_APP_SIZES_LENGTH) {
            buffer_truncate(out, start);
            return;
        }
        size = -1;
        for (size_t i = app.first; i < app.program; i += syntax(command->words + i)) {
            int64_t given = option_size(command->words + i);
            if (given >= 0)
                size = given;
        }
        buffer_format(out, "-%d", size < 0 ? FACTS_MAX_RANKS : (int)size);
    }
}

/* An abstract socket's name is the lock that lets one process on a node go on. The command's output
 * is dropped, since the launch may well have ended by itself. */
static _Noreturn void exec_cancel_once(const char *path, char **argv, const char *launch,
                                       int64_t delay_ms)
{
    struct error error;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "rankenv-cancel/%u/%.60s", geteuid(),
             launch);
    process_close_from(STDIN_FILENO);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        open("/dev/null", O_RDWR);
    int lock = socket(AF_UNIX, SOCK_STREAM, 0);
    if (lock >= 0 && bind(lock, (struct sockaddr *)&name, sizeof name) < 0)
        _exit(0);
    io_sleep_ms(delay_ms);
    _exit(exec_file(path, argv, environ, &error));
}

int launcher_cancel(const struct launcher *launcher, const char *launch, const char *notice,
                    const struct env *env, int64_t delay_ms, struct error *error)
{
    struct argv command = {0};
    char path[PATH_MAX];
    if (!launcher || !launcher->cancel)
        return 0;
    int result = -1;
    if (launcher->cancel(launch, notice, &command, error) < 0)
        goto out;
    if (command.failed) {
        error_no_memory(error);
        goto out;
    }
    if (exec_find(command.words[0], env_get(env, "PATH"), path, error) != 0)
        goto out;
    int side = process_fork_detached();
    if (side == 0)
        exec_cancel_once(path, command.words, launch, delay_ms);
    if (side < 0) {
        error_set(error, "can't run %s: %m", path);
        goto out;
    }
    result = 0;
out:
    argv_release(&command);
    return result;
}
