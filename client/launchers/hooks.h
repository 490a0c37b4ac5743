/* Turns the hooks of all launchers on ("arms" them) and off in an environment. Disarming needs no
 * record of what arming did, so it also works in a rank that only inherited the hooks.
 *
 * Functions that return int return 0, or -1 with `error` set. The others leave a lack of memory for
 * env_failed to tell. */
#pragma once

#include "client/launchers/launcher.h"
#include "proto/step/shim.h"
#include "proto/util/preload.h"

#define HOOKS_HELPER SHIM_HELPER
#define HOOKS_SHIM PRELOAD_SHIM
#define HOOKS_WRAPPERS "wrappers"
#define HOOKS_FLUX_PLUGINS "flux"

enum hooks_level {
    HOOKS_VARIABLES, /* only the variables that launchers read */
    HOOKS_HIDDEN,    /* those, and the shim, which hides itself from programs */
    HOOKS_VISIBLE,   /* those, and the shim in LD_AUDIT, for an environment that is saved or sent */
};

/* Finds the helpers. The hook borrows `ticket`. `env` says whether ranks are to have the shim. */
int hook_init(struct hook *hook, const char *ticket, const struct env *env, struct error *error);
/* In a rank: returns the ticket in a hook's `word`, and puts what else it says into `env`. */
const char *hook_read_word(const char *word, struct env *env);
/* Checks that the helpers are there, under a path that launchers can pass on. Ranks skip this. */
int hook_check(const struct hook *hook, struct error *error);

/* Replaces whatever hooks are there. */
void hooks_arm(struct env *env, const struct hook *hook, enum hooks_level level);
/* hook_init and hooks_arm for the environment that a rank gets. */
int hooks_arm_rank(struct env *env, const char *ticket, struct error *error);
/* hook_init, hook_check and hooks_arm with HOOKS_VISIBLE. */
int hooks_turn_on(struct env *env, const char *ticket, struct error *error);
void hooks_disarm(struct env *env);
/* Disarms, and leaves the empty ticket by which the user asked for that. */
void hooks_turn_off(struct env *env);

/* Puts the wrapper of one of `in_path` at the front of PATH. */
void hooks_add_wrapper(struct env *env, const struct hook *hook, const char *program);
/* Records the values of the launchers' watched variables, so that the shim ignores an exec that
 * only inherits them. */
void hooks_mark_seen(struct env *env);
/* For our own programs, which see what the shim hides: makes the environment what their caller had,
 * and restores our variables if env -i dropped them. Returns whether the caller has the shim. */
bool hooks_reveal(struct env *env);

/* For our own programs, once they have read their environment: keeps the shim out of the tools that
 * they run, such as getent. It would take one for the rank whose variables it inherits, and send it
 * to a helper that runs the tool again, without end. */
void hooks_leave_process(void);

/* Whether the first `length` bytes name our shim, wrappers or Flux plugins, in any installation. */
bool hooks_own_path(const char *path, size_t length);
/* Removes such entries from the list with colons in the variable `name`. */
void hooks_remove_entries(struct env *env, const char *name);
