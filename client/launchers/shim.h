/* rankenv-shim.so is in every process between rankenv and a rank, in the rank, and in all that the
 * rank starts. It hides itself from them, as proto/util/preload.h describes, and sends through
 * rankenv-exec each exec that may start a launcher or a rank. The shim.c of a launcher's folder
 * adds to it.
 *
 * It is loaded into any program of any glibc from 2.17, so it links nothing else, and uses no
 * symbol that is newer. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "proto/step/shim.h"
#include "proto/util/preload.h"

#define EXPORTED __attribute__((visibility("default")))

/* In a rank: Open MPI's variables are there only because the shim asked for them. */
#define PRRTE_BORROWED_VARIABLE "RANKENV_BORROWED"

/* What it found as this process started. */
extern struct shim {
    char path[PATH_MAX];   /* its own */
    char helper[PATH_MAX]; /* rankenv-exec */
    /* Our variables, visible or not, each with PRELOAD_HIDDEN in front. NULL without a ticket. */
    char **variables;
} shim;

/* Written at build time from the launchers' structs, by tables.c. Each list ends with NULL. */
extern const char *const shim_programs[];
extern const struct shim_watched {
    const char *name;
    bool certain; /* as in struct exec_rule */
} shim_watched[];
extern const char *const shim_in_process[];

/* Fills in `shim`, once. Another library's constructor may call us before our own has run. */
void shim_start(void);

/* The shim can't link proto/util/text.c, so it has these. `words` may be NULL. */
const char *shim_basename(const char *path);
size_t shim_count_words(char *const *words);
/* Whether the entry of an environment is NAME=VALUE. */
bool shim_sets(const char *entry, const char *name);
bool shim_is_one_of(const char *word, const char *const *list);

/* Finds the library function that one of ours stands in for, or returns NULL. Python loads MPI, and
 * MPI its plugins, where RTLD_NEXT doesn't look, so the libraries of `caller` are searched too. */
void *shim_find_next(const char *name, void *caller);

/* Whether a map is in force for a program that gets this environment. */
bool shim_is_on(char *const *envp);
/* Whether this environment has an empty ticket, by which the user turns the map off. */
bool shim_is_turned_off(char *const *envp);

/* One request to start a program, by whichever function of libc. */
struct shim_call {
    /* Makes the real call, and returns its result. A NULL `path` means that memory ran out. */
    int (*start)(const struct shim_call *call, const char *path, char *const *argv,
                 char *const *envp);
    const char *file;
    bool searches; /* `file` is looked for in PATH */
    char *const *argv;
    char *const *envp;
    const char *caller; /* the name to give rankenv-exec; NULL for this program's */
    const void *detail; /* for `start` */
};

/* Makes the call with the shim in the new program, or through rankenv-exec. Returns what
 * `start` returns. */
int shim_call(const struct shim_call *call);
/* The same for a program that is known to use glibc's loader. */
int shim_call_direct(const struct shim_call *call);
/* For `start`: the real execve. */
int shim_execve(const struct shim_call *call, const char *path, char *const *argv,
                char *const *envp);
/* Finds libc's own functions. */
void shim_find_libc(void);
