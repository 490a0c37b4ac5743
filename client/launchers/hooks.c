#include "client/launchers/hooks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/common/maps.h"
#include "client/shim/variables.h"
#include "proto/base/exec.h"
#include "proto/base/install.h"

int hook_init(struct hook *hook, const char *ticket, struct error *error)
{
    hook->ticket = ticket;
    hook->launcher_path = NULL;
    if (install_path(INSTALL_HELPERS, hook->helpers, error) < 0)
        return -1;
    return install_path(INSTALL_HELPERS "/" HOOKS_HELPER, hook->helper, error);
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
    const char *missing = access(hook->helper, X_OK) < 0 ? hook->helper
                          : access(shim, R_OK) < 0       ? shim
                                                         : NULL;
    return missing ? error_set(error, "can't use %s (%m); install rankenv again", missing) : 0;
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
void hooks_remove_entries(struct env *env, const char *name, const char *separators)
{
    const char *list = env_get(env, name);
    if (!list || !hooks_own_path(list, strlen(list)))
        return;
    struct buffer kept = {0};
    bool any = false;
    for (const char *entry = list;; entry++) {
        size_t length = strcspn(entry, separators);
        if (!hooks_own_path(entry, length)) {
            buffer_append(&kept, entry - any, length + any);
            any = true;
        }
        entry += length;
        if (!*entry)
            break;
    }
    env_set_buffer(env, name, &kept);
    if (!any)
        env_unset(env, name);
}

void hooks_disarm(struct env *env)
{
    for (const struct launcher *const *each = launchers; *each; each++)
        if ((*each)->disarm)
            (*each)->disarm(env);
    hooks_remove_entries(env, "PATH", ":");
    hooks_remove_entries(env, "LD_PRELOAD", ": ");
    env_unset(env, SHIM_PROGRAMS_VARIABLE);
    env_unset(env, SHIM_WRAPPED_VARIABLE);
    env_unset(env, TICKET_VARIABLE);
}

/* After the user's own, some of which insist on being first. */
static void add_shim(struct env *env, const struct hook *hook)
{
    struct buffer value = {0};
    const char *preload = env_get(env, "LD_PRELOAD");
    buffer_format(&value, "%s%s%s/" HOOKS_SHIM, preload ? preload : "", preload ? ":" : "",
                  hook->helpers);
    env_set_buffer(env, "LD_PRELOAD", &value);

    for (const struct launcher *const *each = launchers; *each; each++)
        for (const char *const *name = (*each)->programs; name && *name; name++)
            buffer_format(&value, "%s%s", value.size ? ":" : "", *name);
    env_set_buffer(env, SHIM_PROGRAMS_VARIABLE, &value);
}

/* Only for a program that is there: scripts tell the scheduler by whether srun is found. */
static void add_wrapper(struct buffer *wrappers, const struct launcher *launcher,
                        const char *program, const char *path, const struct hook *hook)
{
    struct error absent;
    char found[PATH_MAX];
    if (exec_find(program, path, found, &absent) == 0 && launcher_is_at(launcher, found))
        buffer_format(wrappers, "%s/" HOOKS_WRAPPERS "/%s:", hook->helpers, program);
}

static void add_wrappers(struct env *env, const struct hook *hook)
{
    struct buffer value = {0};
    const char *path = env_get(env, "PATH");
    if (!path)
        return;
    for (const struct launcher *const *each = launchers; *each; each++)
        for (const char *const *name = (*each)->in_path; name && *name; name++)
            add_wrapper(&value, *each, *name, path, hook);
    buffer_add_text(&value, path);
    env_set_buffer(env, "PATH", &value);
}

void hooks_arm(struct env *env, const struct hook *hook, enum hooks_level level)
{
    hooks_disarm(env);
    env_set(env, TICKET_VARIABLE, hook->ticket);
    for (const struct launcher *const *each = launchers; *each; each++)
        if ((*each)->arm)
            (*each)->arm(env, hook);
    if (level >= HOOKS_PRELOAD)
        add_shim(env, hook);
    if (level >= HOOKS_ALL)
        add_wrappers(env, hook);
}

int hooks_turn_on_to(enum hooks_level level, struct env *env, const char *ticket,
                     struct error *error)
{
    struct hook hook;
    if (hook_init(&hook, ticket, error) < 0 || hook_check(&hook, error) < 0)
        return -1;
    hooks_arm(env, &hook, level);
    return env_failed(env) ? error_no_memory(error) : 0;
}

int hooks_turn_on(struct env *env, const char *ticket, struct error *error)
{
    return hooks_turn_on_to(HOOKS_ALL, env, ticket, error);
}
