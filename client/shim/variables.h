/* The variables that the shim shares with rankenv-exec. */
#pragma once

/* The launchers' names, joined by colons. */
#define SHIM_PROGRAMS_VARIABLE "RANKENV_LAUNCHERS"
/* The pid of a launcher that has just been through rankenv-exec --wrap. */
#define SHIM_WRAPPED_VARIABLE "RANKENV_WRAPPED"
/* One plain word from the wrapper of Hydra's mpiexec, which has to reach each proxy. */
#define SHIM_NOTE_VARIABLE "RANKENV_HYDRA"
/* torchrun gives it to its workers, and lacks it itself. */
#define SHIM_WORKER_VARIABLE "TORCHELASTIC_RESTART_COUNT"
/* In a rank of PRRTE's: Open MPI's variables are there only because the shim asked for them. */
#define SHIM_BORROWED_VARIABLE "RANKENV_BORROWED"
