/* A launcher's prefix often holds its users' settings too, as OMPI_MCA_btl and PMIX_MCA_gds show. A
 * node's startup file may set those, so they are picked out of the launcher's own. */
#include "proto/map/varying.h"

#include <stddef.h>

// clang-format off
static const char *const by_run[] = {
    "MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "ROLE_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_NAME",
    "SBATCH_*", "SALLOC_*", "ENVIRONMENT", "JOB_ID", "JOB_NAME", "JOB_SCRIPT", "NSLOTS",
    "NHOSTS", "NQUEUES", "PE", "QUEUE", "REQNAME", "REQUEST", "RESTARTED", "ARC", "PRTE_MCA_*",
    "OMPI_MCA_plm*", "OMPI_MCA_rmaps*", "OMPI_MCA_schizo*", "OMPI_MCA_shmem_RUNTIME_QUERY_hint",
    "HFI_NO_BACKTRACE", "IPATH_NO_BACKTRACE", "GFORTRAN_UNBUFFERED_PRECONNECTED", "PSM2_*_UUID",
    "MPIR_CVAR_PMI_VERSION", "ZES_ENABLE_SYSMAN",
    NULL,
};

static const char *const by_device[] = {
    "*_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK", NULL,
};

static const char *const by_rank[] = {
    /* Launchers and schedulers. */
    "RANKENV_*", "SLURM_*", "SLURMD_*", "PMI_*", "PMIX_*", "ORTE_*", "PRTE_*", "HYDRA_*", "HYDI_*",
    "MPI_LOCAL*", "FLUX_*", "JSM_*", "PALS_*", "ALPS_*", "SLINGSHOT_*", "PBS_*", "LSB_*", "CSM_*",
    "SGE_*", "PE_HOSTFILE", "COBALT_*", "TORCHELASTIC_*", "OMPI_[!M]*", "OMPI_MCA_ess*",
    "OMPI_MCA_orte_*", "OMPI_MCA_pmix", "OMPI_MCA_num_procs", "OMPI_MCA_initial_wdir",
    "OMPI_MCA_cpu_type", "OMPI_MCA_mpi_oversubscribe", "OMPI_MCA_mpi_yield_when_idle",
    "OMPI_MCA_hwloc_base_*", "OMPI_MCA_mca_base_env_list*", "I_MPI_HYDRA_*", "I_MPI_INFO_*",
    "I_MPI_PIN_INFO", "I_MPI_PIN_MAPPING", "I_MPI_PIN_UNIT", "I_MPI_PIN_DOM", "I_MPI_GTOOL",
    "MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "MPICH_INTERFACE_HOSTNAME", "PDSH_*", "QRSH_*", "SRUN_*",
    "OMPI_MCA_plm", "OMPI_MCA_routed",
    /* Frameworks. */
    "RANK", "*_RANK", "LOCAL_WORLD_SIZE", "LOCAL_SIZE", "CROSS_SIZE", "HOROVOD_HOSTNAME",
    "HOROVOD_LOCAL_SIZE", "HOROVOD_CROSS_SIZE",
    /* A node, a login or a terminal. */
    "HOSTNAME", "HOST", "TMPDIR", "TMP", "DISPLAY", "XAUTHORITY", "KRB5CCNAME", "SSH_*", "MAIL",
    "XDG_RUNTIME_DIR", "XDG_SESSION_*", "DBUS_SESSION_BUS_ADDRESS", "MOTD_SHOWN", "NOTIFY_SOCKET",
    "INVOCATION_ID", "JOURNAL_STREAM", "TMUX*", "STY", "WINDOW", "TERM*", "COLORTERM", "LS_COLORS",
    "LINES", "COLUMNS", "PS[1-4]", "PROMPT_COMMAND", "HIST*", "PWD", "OLDPWD", "SHLVL", "_",
    "VSCODE_*", "GPG_TTY",
    NULL,
};

/* Users' settings among those. */
static const char *const settings[] = {"PMIX_MCA_[!m]*", "PRTE_MCA_*_if_*", "*HYDRA_IFACE", NULL};
// clang-format on

/* The highest mark wins, so these stand above every enum variation. */
enum {
    MARK_SETTING = VARIES_BY_RANK + 1
};

static void add_globs(struct globs *globs, const char *const *list, uint32_t mark)
{
    for (; *list; list++)
        globs_add(globs, *list, mark);
}

enum variation varying_classify(struct varying *varying, const char *name)
{
    struct globs *globs = &varying->globs;
    if (globs_are_empty(globs)) {
        add_globs(globs, by_run, VARIES_BY_RUN);
        add_globs(globs, by_device, VARIES_BY_DEVICE);
        add_globs(globs, by_rank, VARIES_BY_RANK);
        add_globs(globs, settings, MARK_SETTING);
    }
    uint32_t mark = globs_match(globs, name);
    return mark == MARK_SETTING || globs_failed(globs) ? VARIES_NEVER : (enum variation)mark;
}

void varying_release(struct varying *varying)
{
    globs_release(&varying->globs);
}
