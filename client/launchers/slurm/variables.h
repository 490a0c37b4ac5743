/* What the wrappers of srun and sbatch leave for the shim, the SPANK plugin and the tasks.
 * Variables that start with SLURM_ reach a task whatever --export says. */
#pragma once

#define SRUN_PROLOG "rankenv-prolog"
#define SRUN_TASK_FLAG "--task"
#define SRUN_PROLOG_VARIABLE "SLURM_TASK_PROLOG"
#define SRUN_TICKET_VARIABLE "SLURM_RANKENV_TICKET"
#define SRUN_OWN_PROLOG_VARIABLE                                                                   \
    "SLURM_RANKENV_PROLOG"                      /* the user's prolog, which ours runs first */
#define SRUN_APPS_VARIABLE "SLURM_RANKENV_APPS" /* the size of each component */
#define SRUN_PRE_EXPORT_VARIABLE "SLURM_RANKENV_SEEDS" /* how to undo the pre-exported values */
/* Pyxis starts the tasks in a container. */
#define SRUN_CONTAINER_VARIABLE "SLURM_RANKENV_CONTAINER"
/* From sbatch to the job's first program: the path of the job's maps, or empty if it has none but
 * that of --rankenv. */
#define QUEUED_VARIABLE "RANKENV_QUEUED"
/* The file of sbatch --rankenv, until the plugin on the node has published it. */
#define SPANK_PENDING_VARIABLE "SLURM_RANKENV_PENDING"
/* The pid of the rankenv run that the plugin has turned an srun or sbatch into. */
#define SPANK_RUN_VARIABLE "RANKENV_SPANK_RUN"
