/* rankenv-shim.so is in LD_PRELOAD between rankenv and the launcher. It puts rankenv-exec in front
 * of programs (exec.c), and adds to the requests by which srun (slurm.c) and PRRTE (pmix.c) start
 * their ranks. It is loaded into shells and whatever else a script runs, so it links nothing. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

/* What it found as this process started. */
extern struct shim {
    const char *program;
    char helper[PATH_MAX]; /* rankenv-exec */
    char ticket[1152];     /* empty: leave every exec alone */
    char launchers[1024];
    char note[1024];
    bool in_worker; /* of torchrun */
} shim;

const char *shim_basename(const char *path);
size_t shim_count_words(char *const *words);
/* Whether the entry of an environment is NAME=VALUE. */
bool shim_sets(const char *entry, const char *name);
bool shim_is_launcher(const char *path);

/* From exec.c. */
void shim_find_exec(void);
int shim_exec_wrapped(const char *path, char *const *argv, char *const *envp);
