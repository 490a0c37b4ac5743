/* The list of launchers, which hooks.c, wrap.c and rankenv-exec walk. Adding a launcher takes a
 * file and a row here. */
#include "client/launchers/launcher.h"

extern const struct launcher launcher_srun, launcher_orte, launcher_prrte, launcher_hydra,
    launcher_ssh, launcher_pdsh, launcher_clush, launcher_torchrun, launcher_horovod, launcher_flux,
    launcher_jsrun, launcher_pals, launcher_worker, launcher_sbatch, launcher_qsub, launcher_qrsh;

/* Launchers classify an exec in this order, so the one that knows least of its ranks is last. */
const struct launcher *const launchers[] = {
    &launcher_sbatch,  &launcher_qsub, &launcher_srun, &launcher_orte,  &launcher_prrte,
    &launcher_hydra,   &launcher_ssh,  &launcher_pdsh, &launcher_clush, &launcher_torchrun,
    &launcher_horovod, &launcher_flux, &launcher_qrsh, &launcher_jsrun, &launcher_pals,
    &launcher_worker,  NULL,
};

const struct launcher *launcher_named(const char *name)
{
    for (const struct launcher *const *each = launchers; *each; each++)
        if (launcher_goes_by(*each, name))
            return *each;
    return NULL;
}
