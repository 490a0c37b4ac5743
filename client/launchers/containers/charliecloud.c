/* Charliecloud's ch-run. Its images are read-only, so it can't make a mount point. It reads options
 * anywhere before "--", and the program is the second word that is none. */
#include <string.h>

#include "client/launchers/containers/container.h"

static const struct container_options options = {
    .letters = "bcgmsu",
    .names = "bind cd cdi-dirs device feature gid join-ct join-pid join-tag mount storage test uid "
             "unset-env",
};

static int charliecloud_rewrite_argv(const struct container_call *call, struct error *error)
{
    struct argv *command = call->command;
    size_t image = container_skip_options(command, 1, &options);
    if (image == command->count)
        return 0;
    bool options_ended = strcmp(command->words[image - 1], "--") == 0;
    size_t program =
        options_ended ? image + 1 : container_skip_options(command, image + 1, &options);
    if (program == command->count)
        return 0;
    if (container_insert_entry(call, program, CONTAINER_MOUNT_IN_PROC, error) < 0)
        return -1;
    container_insert_mounts(call, 1, "--bind", "", CONTAINER_MOUNT_IN_PROC);
    return 0;
}

const struct container_runtime runtime_charliecloud = {
    .programs = (const char *const[]){"ch-run", NULL},
    .rewrite_argv = charliecloud_rewrite_argv,
};
