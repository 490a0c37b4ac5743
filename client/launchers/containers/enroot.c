/* Enroot, as a program of the user's or of Pyxis.
 *
 * `enroot start` gives its words to the image's ENTRYPOINT, so rankenv-enter can't simply be the
 * first of them. enroot-rc takes the place of the image's /etc/rc, and runs that after it.
 *
 * Pyxis has each node's slurmstepd call `enroot start` with the job's environment, where srun.c has
 * left the shim. Tasks then join that container and import its variables, before their own hook
 * runs. So it needs only the mount, and a broker for as long as the step lasts. */
#include <regex.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/containers/broker_server.h"
#include "client/launchers/containers/container.h"
#include "client/rpc/broker.h"
#include "proto/util/io.h"
#include "proto/util/process.h"

#define MOUNT_OPTIONS ":x-create=dir,bind,ro"

static const struct container_options options = {.letters = "cem", .names = "conf env mount rc"};

/* Returns the slurmstepd that outlasts the tasks, if one of them is our parent, or else 0. */
static pid_t find_pyxis_step(const struct env *env)
{
    struct process task;
    if (!env_get(env, "PYXIS_VERSION") || !process_read(getppid(), &task))
        return 0;
    return strcmp(task.name, "slurmstepd") == 0 ? task.parent : 0;
}

static int prepare_for_pyxis(const struct container_call *call, pid_t step, struct error *error)
{
    char broker[BROKER_NAME_SIZE];
    if (broker_start(call->outside, step, broker, error) < 0)
        return -1;
    argv_insert(call->command, 2, "");
    argv_replace(call->command, 2, "--env=" BROKER_VARIABLE "=%s", broker);
    return 0;
}

static bool defines_rc(const char *file)
{
    regex_t definition;
    struct buffer text = {0};
    if (regcomp(&definition, "^[ \t]*(function[ \t]+rc([ \t({]|$)|rc[ \t]*\\()",
                REG_EXTENDED | REG_NEWLINE | REG_NOSUB) != 0)
        return true;
    /* A pipe can be read only once, so it is left to Enroot. */
    bool found = !strncmp(file, "/dev/", strlen("/dev/")) ||
                 (io_read_file(file, &text) == 0 &&
                  regexec(&definition, buffer_text(&text), 0, NULL, 0) == 0);
    regfree(&definition);
    buffer_release(&text);
    return found;
}

static bool has_own_rc(const struct argv *command, size_t image)
{
    for (size_t at = 2, holder; at < image;
         at += container_option_words(command->words + at, &options)) {
        const char *conf = command_option(command, at, "--conf", strlen("--conf"), &holder);
        if (strcmp(command->words[at], "-c") == 0)
            conf = command->words[at + 1];
        if (command_is_option(command->words[at], "rc") || (conf && defines_rc(conf)))
            return true;
    }
    return false;
}

static int prepare_start(const struct container_call *call, size_t image, struct error *error)
{
    if (has_own_rc(call->command, image)) {
        error_set(error, "the map can't get into a container that has an rc script of your own");
        return error_set_hint(error, "give enroot start that script as its command");
    }
    if (container_insert_entry(call, image + 1, CONTAINER_MOUNT_SAME_PATH, error) < 0)
        return -1;
    argv_insert(call->command, 2, "");
    argv_replace(call->command, 2, "--rc=%s/enroot-rc", call->hook->helpers);
    return 0;
}

static int enroot_rewrite_argv(const struct container_call *call, struct error *error)
{
    struct argv *command = call->command;
    size_t image = container_skip_options(command, 2, &options);
    if (image == command->count)
        return 0;
    if (strcmp(command->words[1], "exec") == 0 && image + 1 < command->count)
        return container_insert_entry(call, image + 1, CONTAINER_MOUNT_SAME_PATH, error);
    if (strcmp(command->words[1], "start") != 0)
        return 0;
    pid_t step = find_pyxis_step(call->env);
    size_t before = command->count;
    size_t end = strcmp(command->words[image - 1], "--") == 0 ? image - 1 : image;
    container_insert_mounts(call, end, "--mount", MOUNT_OPTIONS, CONTAINER_MOUNT_SAME_PATH);
    image += command->count - before;
    return step ? prepare_for_pyxis(call, step, error) : prepare_start(call, image, error);
}

const struct container_runtime runtime_enroot = {
    .programs = (const char *const[]){"enroot", NULL},
    .rewrite_argv = enroot_rewrite_argv,
};
