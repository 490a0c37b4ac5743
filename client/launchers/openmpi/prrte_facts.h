/* Who a rank of PRRTE's is. Its facts are in Open MPI's variables, which are its own under mpirun
 * and otherwise borrowed by the shim. Without them, only its PMIx server knows. */
#pragma once

struct env;
struct error;
struct injection;

/* In a rank: Open MPI's variables are there only because the shim asked for them. */
#define PRRTE_BORROWED_VARIABLE "RANKENV_BORROWED"

int prrte_identify(const struct env *env, struct injection *injection, struct error *error);
/* Takes out what was only borrowed. */
void prrte_return_variables(struct env *env);
