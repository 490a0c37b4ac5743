/* The list of container runtimes, and what their files share. */
#include "client/launchers/containers/container.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/launchers/containers/broker_server.h"
#include "client/launchers/hooks.h"
#include "client/rpc/broker.h"
#include "client/rpc/maps.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* The kernel always has this folder, and leaves it empty for an NFS server to mount on. Every
 * runtime mounts /proc, so it is there whatever the image holds, and even if that is read-only. */
#define EMPTY_FOLDER "/proc/fs/nfsd"
/* Among the helpers: an empty INSTALL_HELPERS, since our programs know themselves by that name. */
#define EMPTY_PREFIX "empty-prefix"

extern const struct container_runtime runtime_apptainer, runtime_charliecloud, runtime_enroot,
    runtime_docker;

const struct container_runtime *const container_runtimes[] = {
    &runtime_apptainer, &runtime_charliecloud, &runtime_enroot, &runtime_docker, NULL};

const struct container_runtime *container_runtime_named(const char *name)
{
    for (const struct container_runtime *const *each = container_runtimes; *each; each++)
        if (text_is_one_of(name, (*each)->programs))
            return *each;
    return NULL;
}

/* The runtime gets no hooks, since it would hand them to an image that lacks their files. */
int container_prepare(const char *name, struct argv *command, struct env *env, struct error *error)
{
    struct hook hook;
    if (hook_init(&hook, env_get(env, TICKET_VARIABLE), env, error) < 0)
        return -1;
    struct env *outside = check_oom(env_copy(env));
    hooks_disarm(env);
    struct container_call call = {name, command, env, outside, &hook};
    int result = container_runtime_named(name)->rewrite_argv(&call, error);
    env_destroy(outside);
    if (result == 0 && command->failed)
        return error_no_memory(error);
    return result;
}

size_t container_option_words(char *const *words, const struct container_options *options)
{
    const char *word = *words;
    if (word[1] == '-') {
        bool takes_value = command_is_option(word, options->names) != options->are_flags;
        return takes_value && !strchr(word, '=') ? 2 : 1;
    }
    for (const char *letter = word + 1; *letter && *letter != '='; letter++)
        if ((strchr(options->letters, *letter) != NULL) != options->are_flags)
            return letter[1] ? 1 : 2;
    return 1;
}

size_t container_skip_options(const struct argv *command, size_t at,
                              const struct container_options *options)
{
    while (at < command->count && command->words[at][0] == '-') {
        if (strcmp(command->words[at], "--") == 0)
            return at + 1;
        at += container_option_words(command->words + at, options);
    }
    return at < command->count ? at : command->count;
}

static const char *helpers_inside(const struct container_call *call, enum container_mount mount)
{
    if (mount == CONTAINER_MOUNT_IN_PROC)
        return EMPTY_FOLDER "/" INSTALL_HELPERS;
    return call->hook->helpers;
}

void container_insert_mounts(const struct container_call *call, size_t at, const char *flag,
                             const char *options, enum container_mount mount)
{
    const char *helpers = call->hook->helpers;
    argv_insert(call->command, at, "");
    argv_replace(call->command, at, "%s:%s%s", helpers, helpers_inside(call, mount), options);
    argv_insert(call->command, at, flag);
    if (mount == CONTAINER_MOUNT_SAME_PATH)
        return;
    argv_insert(call->command, at, "");
    argv_replace(call->command, at, "%s/" EMPTY_PREFIX ":" EMPTY_FOLDER "%s", helpers, options);
    argv_insert(call->command, at, flag);
}

int container_insert_entry(const struct container_call *call, size_t at, enum container_mount mount,
                           struct error *error)
{
    char broker[BROKER_NAME_SIZE];
    if (broker_start(call->outside, getpid(), broker, error) < 0)
        return -1;
    /* If this arrives inside, the runtime passes the environment on. */
    env_set(call->env, BROKER_VARIABLE, broker);
    argv_insert(call->command, at, broker);
    argv_insert(call->command, at, "");
    argv_replace(call->command, at, "%s/" CONTAINER_ENTRY, helpers_inside(call, mount));
    return 0;
}
