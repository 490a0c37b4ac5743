/* Each launcher arms its own variables. This file adds what they share: the ticket, the shim, and
 * the wrappers in PATH. */
#include "client/launchers/hooks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/rpc/maps.h"
#include "proto/util/exec.h"
#include "proto/util/install.h"
#include "proto/util/text.h"

static bool wants_shim(const struct env *env)
{
    return shim_is_wanted(env_get(env, SHIM_NESTED_VARIABLE));
}

int hook_init(struct hook *hook, const char *ticket, const struct env *env, struct error *error)
{
    *hook = (struct hook){.ticket = ticket};
    snprintf(hook->word, sizeof hook->word, "%s%s", wants_shim(env) ? "" : SHIM_UNNESTED_PREFIX,
             ticket);
    if (install_path(INSTALL_HELPERS, hook->helpers, error) < 0)
        return -1;
    return install_path(INSTALL_HELPERS "/" HOOKS_HELPER, hook->helper, error);
}

const char *hook_read_word(const char *word, struct env *env)
{
    const char *ticket = text_after(word, SHIM_UNNESTED_PREFIX);
    if (!ticket)
        return word;
    env_set(env, SHIM_NESTED_VARIABLE, "0");
    return ticket;
}

static int check_access(const char *path, int mode, struct error *error)
{
    if (access(path, mode) < 0)
        return error_set(error, "can't use %s (%m); install rankenv again", path);
    return 0;
}

int hook_check(const struct hook *hook, struct error *error)
{
    char shim[PATH_MAX];
    /* Launchers split their hooks at these, or pass them to a shell, with no way to quote. */
    const char *bad = strpbrk(hook->helpers, " \t\n:,;=\"'\\$`&|<>()*?[]{}!#");
    if (bad)
        return error_set(error,
                         "launchers can't run a helper from %s, because of the '%c'; install "
                         "rankenv under a plainer path",
                         hook->helpers, *bad);
    if (install_path(INSTALL_HELPERS "/" HOOKS_SHIM, shim, error) < 0)
        return -1;
    if (check_access(hook->helper, X_OK, error) < 0)
        return -1;
    return check_access(shim, R_OK, error);
}

bool hooks_own_path(const char *path, size_t length)
{
    static const char shim[] = "/" INSTALL_HELPERS "/" HOOKS_SHIM;
    static const char wrappers[] = "/" INSTALL_HELPERS "/" HOOKS_WRAPPERS "/";
    static const char plugins[] = "/" INSTALL_HELPERS "/" HOOKS_FLUX_PLUGINS;
    return memmem(path, length, shim, sizeof shim - 1) ||
           memmem(path, length, plugins, sizeof plugins - 1) ||
           memmem(path, length, wrappers, sizeof wrappers - 1);
}

/* Each entry goes with one separator, so that an empty or unset list comes back as it was. */
void hooks_remove_entries(struct env *env, const char *name)
{
    const char *list = env_get(env, name);
    if (!list || !hooks_own_path(list, strlen(list)))
        return;
    struct buffer kept = {0};
    bool kept_any = false;
    for (const char *entry = list;; entry++) {
        size_t length = strcspn(entry, ":");
        if (!hooks_own_path(entry, length)) {
            if (kept_any)
                buffer_add_char(&kept, ':');
            buffer_append(&kept, entry, length);
            kept_any = true;
        }
        entry += length;
        if (!*entry)
            break;
    }
    env_set_buffer(env, name, &kept);
    if (!kept_any)
        env_unset(env, name);
}

static void remove_shim(struct env *env)
{
    struct env_variable variable;
    hooks_remove_entries(env, "LD_AUDIT");
    for (size_t cursor = 0; env_next(env, &cursor, &variable);)
        if (text_after(variable.name, PRELOAD_HIDDEN))
            env_unset(env, variable.name);
    env_unset(env, PRELOAD_MARK);
}

bool hooks_reveal(struct env *env)
{
    struct env_variable variable;
    if (!env_get(env, PRELOAD_MARK))
        return false;
    const char *audit = env_get(env, PRELOAD_VISIBLE);
    for (size_t cursor = 0; env_next(env, &cursor, &variable);) {
        const char *name = text_after(variable.name, PRELOAD_HIDDEN);
        if (name && *name && !env_get(env, name))
            env_set(env, name, variable.value);
    }
    remove_shim(env);
    if (audit)
        env_set(env, "LD_AUDIT", audit);
    return true;
}

void hooks_leave_process(void)
{
    if (preload_is_on(environ))
        unsetenv("LD_AUDIT");
}

void hooks_disarm(struct env *env)
{
    for (const struct launcher *const *each = launchers; *each; each++)
        if ((*each)->disarm)
            (*each)->disarm(env);
    remove_shim(env);
    hooks_remove_entries(env, "PATH");
    env_unset(env, SHIM_DAEMONS_VARIABLE);
    env_unset(env, SHIM_SEEN_VARIABLE);
    env_unset(env, TICKET_VARIABLE);
}

void hooks_turn_off(struct env *env)
{
    hooks_disarm(env);
    env_set(env, TICKET_VARIABLE, "");
}

void hooks_mark_seen(struct env *env)
{
    struct buffer seen = {0};
    char digest[SHIM_DIGEST_SIZE];
    for (const struct launcher *const *each = launchers; *each; each++) {
        for (const char *const *name = (*each)->exec.variables; name && *name; name++) {
            if (!env_get(env, *name))
                continue;
            shim_digest(*name, env_get(env, *name), digest);
            buffer_add_text(&seen, digest);
        }
    }
    /* If env -i has dropped our variables, this one must stay hidden like the rest. */
    const char *name =
        env_get(env, TICKET_VARIABLE) ? SHIM_SEEN_VARIABLE : PRELOAD_HIDDEN SHIM_SEEN_VARIABLE;
    if (seen.size || seen.failed)
        env_set_buffer(env, name, &seen);
    else
        env_unset(env, name);
}

static void add_shim(struct env *env, const struct hook *hook)
{
    struct buffer value = {0};
    const char *own = env_get(env, "LD_AUDIT");
    buffer_format(&value, "%s/" HOOKS_SHIM "%s%s", hook->helpers, own ? ":" : "", own ? own : "");
    env_set_buffer(env, "LD_AUDIT", &value);
}

void hooks_add_wrapper(struct env *env, const struct hook *hook, const char *program)
{
    struct buffer value = {0};
    const char *path = env_get(env, "PATH");
    if (!path)
        return;
    buffer_format(&value, "%s/" HOOKS_WRAPPERS "/%s:%s", hook->helpers, program, path);
    env_set_buffer(env, "PATH", &value);
}

/* The shim isn't loaded into a set-id or static program, so if the user's shell has no shim either,
 * only a wrapper in PATH sees that program start. */
static void add_needed_wrappers(struct env *env, const struct hook *hook)
{
    struct error ignored;
    struct preload_target target;
    char path[PATH_MAX];
    for (const struct launcher *const *each = launchers; *each; each++) {
        for (const char *const *name = (*each)->in_path; name && *name; name++) {
            if (exec_find(*name, env_get(env, "PATH"), path, &ignored) != 0)
                continue;
            preload_inspect(&target, path, hook->helper);
            if (target.method != PRELOAD_DIRECT)
                hooks_add_wrapper(env, hook, *name);
        }
    }
}

void hooks_arm(struct env *env, const struct hook *hook, enum hooks_level level)
{
    hooks_disarm(env);
    env_set(env, TICKET_VARIABLE, hook->ticket);
    hooks_mark_seen(env);
    for (const struct launcher *const *each = launchers; *each; each++)
        if ((*each)->arm)
            (*each)->arm(env, hook);
    if (level != HOOKS_VARIABLES)
        add_shim(env, hook);
    if (level == HOOKS_HIDDEN)
        env_set(env, PRELOAD_MARK, "");
    if (level == HOOKS_VISIBLE)
        add_needed_wrappers(env, hook);
}

int hooks_arm_rank(struct env *env, const char *ticket, struct error *error)
{
    struct hook hook;
    if (hook_init(&hook, ticket, env, error) < 0)
        return -1;
    hooks_arm(env, &hook, wants_shim(env) ? HOOKS_HIDDEN : HOOKS_VARIABLES);
    return env_failed(env) ? error_no_memory(error) : 0;
}

int hooks_turn_on(struct env *env, const char *ticket, struct error *error)
{
    struct hook hook;
    if (hook_init(&hook, ticket, env, error) < 0)
        return -1;
    if (hook_check(&hook, error) < 0)
        return -1;
    hooks_arm(env, &hook, HOOKS_VISIBLE);
    return env_failed(env) ? error_no_memory(error) : 0;
}
