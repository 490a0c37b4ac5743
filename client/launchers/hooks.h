/* Turns the hooks of all launchers on and off in an environment. Off undoes on, and needs no memory
 * of it, so it also works in a rank that inherited them. */
#pragma once

#include "client/launchers/launcher.h"

#define HOOKS_HELPER "rankenv-exec"
#define HOOKS_SHIM "rankenv-shim.so"
#define HOOKS_WRAPPERS "wrappers"
#define HOOKS_FLUX_PLUGINS "flux"

/* Each level includes those before it. */
enum hooks_level {
    HOOKS_VARIABLES, /* only what launchers alone read */
    HOOKS_PRELOAD,   /* the shim in LD_PRELOAD, which sees launchers start */
    HOOKS_ALL,       /* wrappers in PATH, for when LD_PRELOAD is overwritten */
};

int hook_init(struct hook *hook, const char *ticket, struct error *error);
/* The head checks once that the files are there. */
int hook_check(const struct hook *hook, struct error *error);

/* Replaces whatever hooks are there. */
void hooks_arm(struct env *env, const struct hook *hook, enum hooks_level level);
void hooks_disarm(struct env *env);

/* hook_init, hook_check and hooks_arm; the first with HOOKS_ALL. */
int hooks_turn_on(struct env *env, const char *ticket, struct error *error);
int hooks_turn_on_to(enum hooks_level level, struct env *env, const char *ticket,
                     struct error *error);

/* An entry of ours in a list such as PATH or LD_PRELOAD, from whichever installation. */
bool hooks_own_path(const char *path, size_t length);
void hooks_remove_entries(struct env *env, const char *name, const char *separators);
