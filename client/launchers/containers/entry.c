/* rankenv-enter is a link to rankenv-exec, which is static and so runs in any image. */
#include "client/launchers/containers/entry.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/launchers/containers/container.h"
#include "client/launchers/hooks.h"
#include "client/launchers/wrap.h"
#include "client/rpc/broker.h"
#include "client/rpc/maps.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/subprocess.h"

/* A glibc that is too old for the shim, or that comes without libdl as BusyBox's does, would stop
 * every program. Only a trial tells, and the shell is the one program that images have in common.
 */
void container_check_shim(struct env *env)
{
    struct error ignored;
    struct preload_target shell;
    char shim[PATH_MAX];
    if (install_path(INSTALL_HELPERS "/" HOOKS_SHIM, shim, &ignored) < 0)
        return;
    preload_inspect(&shell, "/bin/sh", shim);
    if (shell.method != PRELOAD_DIRECT)
        return;
    struct buffer output = {0};
    char *preload = xasprintf("LD_PRELOAD=%s", shim);
    struct subprocess trial = {.path = shell.path,
                               .argv = (char *[]){"sh", "-c", ":", NULL},
                               .envp = (char *[]){preload, NULL}};
    subprocess_redirect(&trial, STDERR_FILENO, SUBPROCESS_DEV_NULL);
    if (subprocess_capture(&trial, SUBPROCESS_NO_TIMEOUT, &output, &ignored) != 0)
        env_set(env, SHIM_NESTED_VARIABLE, "0");
    buffer_release(&output);
    free(preload);
}

/* Launchers in the container pass the hooks' paths to other nodes, which know only the outer one.
 */
static void prefer_outer_path(const char *helper)
{
    struct stat outer;
    struct stat own;
    struct error ignored;
    if (stat(helper, &outer) == 0 && stat("/proc/self/exe", &own) == 0 &&
        outer.st_dev == own.st_dev && outer.st_ino == own.st_ino)
        install_anchor(helper, &ignored);
}

int container_entry_main(char **words, struct env *env)
{
    static struct argv request;
    static struct broker_message reply;
    static struct env *wanted;
    struct error error;
    char path[PATH_MAX];

    if (!words[0] || !words[1])
        return log_error(CONTAINER_ENTRY " is for container runtimes to call");
    argv_add(&request, BROKER_APPLY);
    argv_add_all(&request, check_oom(env_array(env)));
    int status = broker_ask(words[0], &request, &reply, &error);
    if (status == BROKER_REPORTED)
        return EXIT_OWN_FAILURE;
    if (status != BROKER_DONE)
        return log_error("%s", error.text);
    if (reply.words.count == 0)
        return log_error("the container's broker ended before it answered");

    prefer_outer_path(reply.words.words[0]);
    wanted = check_oom(env_create(reply.words.words + 1));
    container_check_shim(wanted);
    if (hooks_arm_rank(wanted, env_get(wanted, TICKET_VARIABLE), &error) < 0)
        return log_error("%s", error.text);
    status = exec_find(words[1], env_get(wanted, "PATH"), path, &error);
    if (status == 0)
        status = wrap_exec(path, words + 1, wanted, &error);
    log_error("%s", error.text);
    return status;
}
