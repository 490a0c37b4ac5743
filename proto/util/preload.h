/* Starts a program with the shim loaded, but absent from the environment that the program sees.
 *
 * An environment says that the shim is on by having it in LD_AUDIT. If PRELOAD_MARK is set too,
 * that entry is to be hidden from the program. Without the mark, as in a user's shell, every
 * program goes on seeing it. What an exec is given depends on the program:
 *
 * - One that glibc's loader runs gets a second LD_PRELOAD at the very end. The loader takes the
 *   last entry and getenv the first, and the shim removes ours before main.
 * - Any other (static, musl) gets LD_AUDIT as it is. It does nothing there, but is passed on. In
 *   the next glibc program the shim then execs that program again, with LD_PRELOAD.
 *
 * Nothing here allocates, because it runs after vfork. It is also compiled into the shim. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#define PRELOAD_SHIM "rankenv-shim.so"
/* Its value is the program that was about to start when it was set, or empty. */
#define PRELOAD_MARK "RANKENV_SHIM"
/* Before the name of a variable that only the shim and our own programs are to see. */
#define PRELOAD_HIDDEN PRELOAD_MARK "_"
/* Set with the mark if the caller could see the shim in LD_AUDIT. The program then sees it too. */
#define PRELOAD_VISIBLE PRELOAD_HIDDEN "LD_AUDIT"

/* How a program gets the shim. */
enum preload_method {
    PRELOAD_NONE,   /* not at all: it is set-id, of another architecture, or our own daemon */
    PRELOAD_DIRECT, /* by LD_PRELOAD */
    PRELOAD_AUDIT,  /* by LD_AUDIT, which it only passes on */
};

struct preload_target {
    const char *path;
    enum preload_method method;
    bool is_elf;             /* and so no script */
    char name[NAME_MAX + 1]; /* of the file that `path` leads to; empty if it can't be read */
};

/* Fills in `target` from the file and, for a script, from its interpreter. `target` borrows `path`.
 * `shim` is the shim's path. It keeps errno. */
void preload_inspect(struct preload_target *target, const char *path, const char *shim);

struct preload {
    const struct preload_target *target;
    const char *shim;
    char *const *envp;   /* may be NULL */
    char *const *hidden; /* entries to add, each starting with PRELOAD_HIDDEN; may be NULL */
};

/* Returns the size of the `room` that preload_environment needs. */
size_t preload_size(const struct preload *preload);
/* Returns the environment for the exec. It is made in `room`, and borrows the entries of `envp`. */
char **preload_environment(const struct preload *preload, void *room);

/* The value of the first entry with this name, or NULL. `envp` may be NULL. */
char *preload_get(char *const *envp, const char *name);
/* Whether LD_AUDIT has the shim. */
bool preload_is_on(char *const *envp);
/* Whether the first `length` bytes of `path` name the shim, of whichever installation. */
bool preload_is_shim(const char *path, size_t length);
