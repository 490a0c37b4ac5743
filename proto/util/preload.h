/* Starts a program with the shim loaded, but absent from the environment that the program sees.
 *
 * In an environment, "the shim is on" is always spelled the same way: it is in LD_AUDIT.
 * If PRELOAD_MARK is set too, that is to be hidden; without it, as in a user's shell, every program
 * goes on seeing it. At an exec this becomes one of:
 *
 * - For a program of glibc's loader, a second LD_PRELOAD at the very end. The loader takes the
 *   last, getenv the first, and the shim removes ours before main.
 * - For any other (static, musl), LD_AUDIT as it is. It does nothing there, but is passed on, and
 *   in the next glibc program the shim starts that program again in the first way.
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
/* Beside the mark: LD_AUDIT was in sight before the exec, and is to be so again. */
#define PRELOAD_VISIBLE PRELOAD_HIDDEN "LD_AUDIT"

enum preload_way {
    PRELOAD_NONE, /* set-id, of another architecture, or our own daemon */
    PRELOAD_DIRECT,
    PRELOAD_AUDIT,
};

struct preload_target {
    const char *path;
    enum preload_way way;
    bool is_elf;             /* and so no script */
    char name[NAME_MAX + 1]; /* of the file that `path` leads to; empty if it can't be read */
};

/* Looks at the file, and at its interpreter. `shim` is the shim's path. It keeps errno. */
void preload_inspect(struct preload_target *target, const char *path, const char *shim);

struct preload {
    const struct preload_target *target;
    const char *shim;
    char *const *envp;   /* may be NULL */
    char *const *hidden; /* entries to add, each starting with PRELOAD_HIDDEN; may be NULL */
};

/* The bytes that preload_environment needs. */
size_t preload_size(const struct preload *preload);
/* The environment for the exec. It is made in `room`, and borrows the entries of `envp`. */
char **preload_environment(const struct preload *preload, void *room);

/* The value of the first entry with this name, or NULL. `envp` may be NULL. */
char *preload_get(char *const *envp, const char *name);
/* Whether LD_AUDIT has the shim. */
bool preload_is_on(char *const *envp);
/* Whether the first `length` bytes of `path` name the shim, of whichever installation. */
bool preload_is_shim(const char *path, size_t length);
