/* Every launcher. */
#include "client/launchers/launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/preload.h"
#include "proto/util/text.h"

extern const struct launcher launcher_srun, launcher_orte, launcher_prrte, launcher_hydra,
    launcher_ssh, launcher_pdsh, launcher_clush, launcher_torchrun, launcher_horovod, launcher_flux,
    launcher_jsrun, launcher_pals, launcher_worker, launcher_sbatch, launcher_qsub;

/* An exec is judged in this order, so the one that knows least of its ranks is last. */
const struct launcher *const launchers[] = {
    &launcher_sbatch, &launcher_qsub,     &launcher_srun,    &launcher_orte,
    &launcher_prrte,  &launcher_hydra,    &launcher_ssh,     &launcher_pdsh,
    &launcher_clush,  &launcher_torchrun, &launcher_horovod, &launcher_flux,
    &launcher_jsrun,  &launcher_pals,     &launcher_worker,  NULL,
};

bool launcher_goes_by(const struct launcher *launcher, const char *name)
{
    return strcmp(launcher->name, name) == 0 ||
           (launcher->aliases && text_is_one_of(name, launcher->aliases));
}

const struct launcher *launcher_named(const char *name)
{
    const struct launcher *const *each = launchers;
    while (*each && !launcher_goes_by(*each, name))
        each++;
    return *each;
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
    int folder = (int)(text_basename(real) - real);
    for (const char *const *daemon = launcher->daemons; target.is_elf && *daemon; daemon++)
        if (snprintf(sibling, sizeof sibling, "%.*s%s", folder, real, *daemon) < PATH_MAX &&
            access(sibling, X_OK) == 0)
            return text_is_one_of(target.name, launcher->programs);
    return false;
}
