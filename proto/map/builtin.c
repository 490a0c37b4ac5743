/* rankenv-map(5) shows these lists, and a test compares the manual with the strings in this
 * file. */
#include "proto/map/builtin.h"

#include <stddef.h>

// clang-format off
#define DEVICES \
    "*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"
#define LAUNCHERS \
    "RANKENV_*", "SLURM_*", "SLURMD_*", "PMI_*", "PMIX_*", "OMPI_*", "ORTE_*", "PRTE_*", \
    "HYDRA_*", "HYDI_*", "MPI_LOCAL*", "FLUX_*", "JSM_*", "PALS_*", "ALPS_*", "SLINGSHOT_*", \
    "PBS_*", "LSB_*", "LSF_*", "CSM_*", "SGE_*", "PE_HOSTFILE", "COBALT_*", "TORCHELASTIC_*"

const char *const builtin_never_forwarded[] = {
    DEVICES, LAUNCHERS,
    "SRUN_*", "SBATCH_*", "SALLOC_*", "I_MPI_HYDRA_*", "I_MPI_INFO_*", "I_MPI_GTOOL",
    "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
    "HOSTNAME", "HOST", "TMPDIR", "DISPLAY", "XAUTHORITY", "KRB5CCNAME", "SSH_*", "XDG_RUNTIME_DIR",
    "XDG_SESSION_*", "DBUS_SESSION_BUS_ADDRESS", "NOTIFY_SOCKET", "TMUX", "TMUX_PANE", "STY",
    "PWD", "OLDPWD", "SHLVL", "_",
    NULL,
};

const char *const builtin_kept[] = {
    DEVICES, LAUNCHERS,
    "HOME", "USER", "LOGNAME", "SHELL", "PATH", "PWD", "TMPDIR", "TERM", "TZ", "LANG", "LC_*",
    /* How a program finds its MPI, and its MPI the network. */
    "LD_LIBRARY_PATH", "OPAL_*", "MPICH_*", "MPIR_CVAR_*", "I_MPI_*", "MV2_*", "FI_*", "UCX_*",
    "PSM2_*", "PSM3_*", "PAMI_*", "HFI_NO_BACKTRACE", "IPATH_NO_BACKTRACE",
    NULL,
};
// clang-format on
