/* What srun's wrapper leaves for the task prolog. Variables that start with SLURM_ reach it
 * whatever --export says. */
#pragma once

#include "client/launchers/launcher.h"

#define SRUN_PROLOG "rankenv-prolog"
#define SRUN_TICKET_VARIABLE "SLURM_RANKENV_TICKET"
#define SRUN_OWN_PROLOG_VARIABLE "SLURM_RANKENV_PROLOG" /* the user's, which ours runs first */
#define SRUN_NESTED_VARIABLE "SLURM_RANKENV_NESTED"
#define SRUN_APPS_VARIABLE "SLURM_RANKENV_APPS"   /* their sizes */
#define SRUN_SEEDS_VARIABLE "SLURM_RANKENV_SEEDS" /* an undo record */

extern const struct launcher launcher_srun;
command_syntax srun_syntax;

/* Whether a prolog's "export NAME=VALUE" line arrives exactly. With a NULL value, "unset NAME". */
bool srun_prolog_carries(const char *name, const char *value);

/* A prolog can't set a value that has a newline, but srun passes on what it inherits. This puts
 * such values into srun's own environment, and their names into a restrictive --export. */
int srun_seed(struct command *command, struct env *env, const char *ticket, struct error *error);
