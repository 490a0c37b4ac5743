/* Ends a launch whose launcher would let the other ranks wait for a failed one. */
#include "client/launchers/launcher.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "client/rpc/daemon_start.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/process.h"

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
