/* Every launcher. */
#include "client/launchers/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "proto/base/text.h"

extern const struct launcher launcher_srun, launcher_orte, launcher_prrte, launcher_hydra,
    launcher_ssh, launcher_pdsh, launcher_clush, launcher_torchrun, launcher_flux, launcher_jsrun,
    launcher_pals;

const struct launcher *const launchers[] = {
    &launcher_srun, &launcher_orte,  &launcher_prrte, &launcher_hydra,
    &launcher_ssh,  &launcher_pdsh,  &launcher_clush, &launcher_torchrun,
    &launcher_flux, &launcher_jsrun, &launcher_pals,  NULL,
};

const struct launcher *launcher_named(const char *name)
{
    const struct launcher *const *each = launchers;
    while (*each && strcmp((*each)->name, name) != 0)
        each++;
    return *each;
}

bool launcher_is_at(const struct launcher *launcher, const char *path)
{
    char real[PATH_MAX];
    return !launcher->file ||
           (path && realpath(path, real) && strcmp(text_basename(real), launcher->file) == 0);
}
