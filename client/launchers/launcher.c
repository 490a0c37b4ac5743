#include "client/launchers/launcher.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/rpc/daemon_start.h"
#include "proto/step/shim.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

/* What the launchers' files share in working out a rank's facts. */

enum {
    MAX_NOTE_LENGTH = 900
};

int32_t launcher_fact(const struct env *env, const char *name)
{
    return (int32_t)text_number(env_get(env, name), FACTS_MAX_RANKS);
}

bool launcher_recall(const struct env *env, struct injection *injection)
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

bool launcher_is_new(const struct env *env, const char *name)
{
    char digest[SHIM_DIGEST_SIZE];
    const char *seen = env_get(env, SHIM_SEEN_VARIABLE);
    const char *value = env_get(env, name);
    if (!value)
        return false;
    shim_digest(name, value, digest);
    return !seen || !strstr(seen, digest);
}

enum exec_verdict launcher_judge_by_variables(const struct launcher *launcher,
                                              const struct env *env)
{
    struct injection scratch = {0};
    struct error not_its_rank;
    for (const char *const *name = launcher->exec.variables; *name; name++)
        if (launcher_is_new(env, *name))
            return launcher->identify(env, &scratch, &not_its_rank) == 0 ? EXEC_RANK
                                                                         : EXEC_NOT_MINE;
    return EXEC_NOT_MINE;
}

void launcher_name_launch(const struct env *env, const char *const *names, uint64_t seed,
                          struct injection *injection)
{
    for (; *names; names++)
        seed = seed * 31 + table_hash(env_get(env, *names) ? env_get(env, *names) : "");
    snprintf(injection->launch, sizeof injection->launch, "%016" PRIx64, seed);
}

int launcher_begin_facts(const struct env *env, const char *launcher, const char *rank_name,
                         const char *size_name, struct injection *injection, struct error *error)
{
    injection->facts = FACTS_NONE;
    injection->facts.launcher = launcher;
    injection->facts.rank = launcher_fact(env, rank_name);
    injection->facts.size = size_name ? launcher_fact(env, size_name) : FACT_UNKNOWN;
    if (injection->facts.rank < 0 || (size_name && injection->facts.size <= injection->facts.rank))
        return error_set(error, "%s gave no usable %s; was this process started by it?", launcher,
                         injection->facts.rank < 0 ? rank_name : size_name);
    return 0;
}

int32_t launcher_app_of(const char *sizes, int32_t rank)
{
    long end = 0;
    for (int32_t app = 0; sizes && *(sizes += strcspn(sizes, "0123456789")); app++) {
        char *next;
        long size = strtol(sizes, &next, 10);
        end += size < FACTS_MAX_RANKS ? size : FACTS_MAX_RANKS;
        if (rank < end)
            return app;
        sizes = next;
    }
    return FACT_UNKNOWN;
}

int32_t launcher_size_of(const char *sizes)
{
    long total = 0;
    while (sizes && *(sizes += strcspn(sizes, "0123456789")) && total < FACTS_MAX_RANKS) {
        char *next;
        long size = strtol(sizes, &next, 10);
        total += size < FACTS_MAX_RANKS ? size : FACTS_MAX_RANKS;
        sizes = next;
    }
    return total > 0 && total < FACTS_MAX_RANKS ? (int32_t)total : FACT_UNKNOWN;
}

void launcher_take_app(const struct env *env, struct facts *facts)
{
    const char *sizes = env_get(env, APP_SIZES_VARIABLE);
    if (facts->size > 0 && launcher_size_of(sizes) == facts->size)
        facts->app = launcher_app_of(sizes, facts->rank);
}

void launcher_only_app(struct injection *injection)
{
    injection->only_app_size = (uint32_t)injection->facts.size;
    injection->facts.app = 0;
    injection->facts.app_sizes = &injection->only_app_size;
    injection->facts.app_count = 1;
}

void launcher_note_apps(const struct argv *command, command_syntax *syntax,
                        int64_t (*size_of)(char *const *option), struct buffer *note)
{
    size_t start = note->size;
    int64_t size = 0;
    for (struct command_app app = {0}; command_next_app(command, syntax, &app);) {
        if (size < 0 || !command_has_program(command, &app) || note->size > MAX_NOTE_LENGTH) {
            buffer_truncate(note, start);
            return;
        }
        size = -1;
        for (size_t i = app.first; i < app.program; i += syntax(command->words + i))
            if (size_of(command->words + i) >= 0)
                size = size_of(command->words + i);
        buffer_format(note, "-%d", size < 0 ? FACTS_MAX_RANKS : (int)size);
    }
}

/* Ends a launch whose launcher would let the other ranks wait for a failed one. */

/* It says nothing: the launch may well have ended by itself. */
static _Noreturn void run_once(const char *path, char **argv, const char *launch, int64_t delay_ms)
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

int launcher_cancel(const struct launcher *launcher, const char *launch, const struct env *env,
                    int64_t delay_ms, struct error *error)
{
    struct argv command = {0};
    char path[PATH_MAX];
    if (!launcher || !launcher->cancel)
        return 0;
    int result = launcher->cancel(launch, &command, error);
    if (result == 0 && command.failed)
        result = error_no_memory(error);
    if (result == 0 && exec_find(command.words[0], env_get(env, "PATH"), path, error) != 0)
        result = -1;
    int side = result == 0 ? fork_detached() : 1;
    if (side == 0)
        run_once(path, command.words, launch, delay_ms);
    if (side < 0)
        result = error_set(error, "can't run %s: %m", path);
    argv_release(&command);
    return result;
}
