/* Environments that get a map to ranks: a launcher's with the hooks on, and a rank's own. */
#include <stdlib.h>

#include "client/launchers/hooks.h"
#include "client/launchers/whoami.h"
#include "client/lib/facts.h"
#include "client/lib/library.h"
#include "proto/util/exec.h"
#include "proto/util/text.h"

char **rankenv_launcher_env(const char *ticket, char *const *envp)
{
    struct map_handle map;
    struct env *env = library_env_in(envp);
    bool hooked = library_open(&map, ticket, env) == 0 &&
                  hooks_turn_on(env, map.ticket, library_error()) == 0;
    char **result = hooked ? library_env_out(env) : NULL;
    env_destroy(env);
    return result;
}

static char **apply(struct injection *injection, const char *ticket, struct env *env,
                    struct error *error)
{
    hooks_disarm(env);
    struct env *after = inject_apply(injection, ticket, NULL, env, error);
    if (!after || hooks_arm_rank(after, ticket, error) < 0)
        return NULL;
    char **result = library_env_out(after);
    if (result && exec_check_size(NULL, result, error) == 0 &&
        inject_confirm(injection, error) == 0)
        return result;
    free(result);
    return NULL;
}

static char **take_map(struct injection *injection, const char *ticket, struct env *env)
{
    struct map_handle map;
    if (library_open(&map, ticket, env) < 0)
        return NULL;
    char **result = apply(injection, map.ticket, env, library_error());
    if (!result)
        inject_refuse(injection, library_error());
    inject_release(injection);
    return result;
}

static int copy_name(char name[WIRE_MAX_NAME_LENGTH + 1], const char *text, const char *what)
{
    if (text && *text && text_copy(name, WIRE_MAX_NAME_LENGTH + 1, text))
        return 0;
    return error_set(library_error(), "the %s needs a name of 1 to %d bytes", what,
                     WIRE_MAX_NAME_LENGTH);
}

char **rankenv_rank_env(const char *ticket, const char *launcher, const char *launch,
                        const struct rankenv_fact *facts, char *const *envp)
{
    struct injection injection = {0};
    struct buffer storage = {0};
    char launcher_name[WIRE_MAX_NAME_LENGTH + 1];
    char **result = NULL;
    struct env *env = library_env_in(envp);
    if (env && copy_name(launcher_name, launcher, "launcher") == 0 &&
        copy_name(injection.launch, launch, "launch") == 0 &&
        library_require(facts, "list of facts") == 0 &&
        facts_from_list(facts, &injection.facts, &storage, library_error()) == 0) {
        injection.facts.launcher = launcher_name;
        result = take_map(&injection, ticket, env);
    }
    buffer_release(&storage);
    env_destroy(env);
    return result;
}

char **rankenv_own_env(const char *ticket, char *const *envp)
{
    struct injection injection = {0};
    const struct launcher *launcher;
    struct env *env = library_env_in(envp);
    bool known = env && whoami(env, NULL, &launcher, &injection, library_error()) >= 0;
    char **result = known ? take_map(&injection, ticket, env) : NULL;
    env_destroy(env);
    return result;
}
