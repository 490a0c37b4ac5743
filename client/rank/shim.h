/* The variables that the shim shares with rankenv-exec. */
#pragma once

/* The launchers' names, joined by colons. */
#define SHIM_PROGRAMS_VARIABLE "RANKENV_LAUNCHERS"
/* The pid of a launcher that has just been through rankenv-exec --wrap. */
#define SHIM_WRAPPED_VARIABLE "RANKENV_WRAPPED"
/* One plain word from the wrapper of Hydra's mpiexec, which has to reach each proxy. */
#define SHIM_NOTE_VARIABLE "RANKENV_HYDRA"
