/* Turns the hooks of all launchers on and off in an environment. Off undoes on, and needs no memory
 * of it, so it also works in a rank that inherited them. */
#pragma once

#include "client/launchers/launcher.h"
#include "proto/step/shim.h"
#include "proto/util/preload.h"

#define HOOKS_HELPER SHIM_HELPER
#define HOOKS_SHIM PRELOAD_SHIM
#define HOOKS_WRAPPERS "wrappers"
#define HOOKS_FLUX_PLUGINS "flux"

enum hooks_level {
    HOOKS_VARIABLES, /* only what launchers alone read */
    HOOKS_HIDDEN,    /* and the shim, out of sight */
    HOOKS_VISIBLE,   /* and the shim in LD_AUDIT, for an environment that may be saved or sent on */
};

/* `env` says whether ranks are to have the shim. */
int hook_init(struct hook *hook, const char *ticket, const struct env *env, struct error *error);
/* In a rank: returns the ticket in a hook's `word`, and puts what else it says into `env`. */
const char *hook_read_word(const char *word, struct env *env);
/* The head checks once that the files are there. */
int hook_check(const struct hook *hook, struct error *error);

/* Replaces whatever hooks are there. */
void hooks_arm(struct env *env, const struct hook *hook, enum hooks_level level);
/* hook_init and hooks_arm for the environment that a rank gets. */
int hooks_arm_rank(struct env *env, const char *ticket, struct error *error);
/* hook_init, hook_check and hooks_arm with HOOKS_VISIBLE. */
int hooks_turn_on(struct env *env, const char *ticket, struct error *error);
void hooks_disarm(struct env *env);

/* Puts the wrapper of one of `in_path` at the front of PATH. */
void hooks_add_wrapper(struct env *env, const struct hook *hook, const char *program);
/* Notes the launchers' watched variables as seen. */
void hooks_mark_seen(struct env *env);
/* For our own programs, which get the shim's marks: makes the environment what their caller had,
 * with the variables back that env -i took from it. Returns whether the caller has the shim. */
bool hooks_reveal(struct env *env);

/* For our own programs, once they have read their environment: keeps the shim out of the tools that
 * they run, such as getent. It would take one for the rank whose variables it inherits, and send it
 * to a helper that runs the tool again, without end. */
void hooks_leave_process(void);

/* An entry of ours in a list such as PATH, from whichever installation. */
bool hooks_own_path(const char *path, size_t length);
void hooks_remove_entries(struct env *env, const char *name, const char *separators);
