/* Docker and Podman. Their containers may be started by a daemon, in another network namespace or
 * on another host, so nothing of ours runs inside. The client is told the names of the map's
 * variables, and reads the values from its own environment, which keeps them out of argv. */
#include <string.h>

#include "client/launchers/containers/container.h"
#include "client/launchers/containers/reapply.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

/* Stands for a value of the image's, which we can't see. */
#define UNKNOWN_VALUE "\x1f"

static const struct container_options global_options = {
    .letters = "Drv",
    .names = "debug help noout remote syslog tls tlsverify transient-store version",
    .are_flags = true,
};
static const struct container_options options = {
    .letters = "diPqt",
    .names = "detach disable-content-trust env-host help http-proxy init interactive latest "
             "no-healthcheck no-hostname no-hosts oom-kill-disable passwd privileged publish-all "
             "quiet read-only read-only-tmpfs replace rm rmi rootfs sig-proxy tls-verify tty "
             "unsetenv-all use-api-socket",
    .are_flags = true,
};

/* Where the options for the map's variables go. */
struct insertion {
    const struct container_call *call;
    size_t at;
    bool has_unsetenv;
};

static void pass_variable(struct insertion *insertion, const char *name, const char *value)
{
    struct argv *command = insertion->call->command;
    /* Docker removes a variable that is named but that its client doesn't have. */
    const char *option = !value && insertion->has_unsetenv ? "--unsetenv" : "--env";
    env_set(insertion->call->env, name, value);
    argv_insert(command, insertion->at, "");
    argv_replace(command, insertion->at++, "%s=%s", option, name);
}

/* `bare` is what the maps make of an image with no variables, and `full` of `unknown`. */
static int pass_variables(struct insertion *insertion, const struct env *bare,
                          const struct env *unknown, const struct env *full, struct error *error)
{
    struct env_variable variable;
    for (size_t cursor = 0; env_next(bare, &cursor, &variable);) {
        if (text_after(variable.name, OWN_PREFIX) && fact_from_name(variable.name) == FACT_NONE)
            continue;
        const char *with_image = env_get(full, variable.name);
        if (with_image && strstr(with_image, UNKNOWN_VALUE) &&
            strcmp(with_image, UNKNOWN_VALUE) != 0) {
            error_set(error, "%s can't build on the image's value of %s", insertion->call->name,
                      variable.name);
            return error_set_hint(error, "set all of it in the map, or start this container "
                                         "after RANKENV_TICKET=");
        }
        pass_variable(insertion, variable.name, variable.value);
    }
    for (size_t cursor = 0; env_next(unknown, &cursor, &variable);)
        if (!env_get(full, variable.name) && !env_get(bare, variable.name))
            pass_variable(insertion, variable.name, NULL);
    return 0;
}

/* Gives each variable that a rule names a value that can be recognised afterwards. */
static void fill_with_unknown_values(struct env *image, const struct map_stack *stack)
{
    for (size_t i = 0; i < stack->count; i++) {
        const struct map *map = stack->maps[i].map;
        for (size_t index = 0; index < map_rule_count(map); index++) {
            const struct map_rule *rule = map_rule_at(map, index);
            bool changes = rule->kind < MAP_CLEAN;
            if (changes && !rule->name[strspn(rule->name, TEXT_NAME_BYTES)])
                env_set(image, rule->name, UNKNOWN_VALUE);
        }
    }
}

static int pass_map(struct insertion *insertion, struct error *error)
{
    struct reapplication maps = {0};
    struct env *empty = check_oom(env_create(NULL));
    struct env *unknown = check_oom(env_create(NULL));
    struct env *bare = NULL;
    struct env *full = NULL;
    int result = -1;

    if (reapply_load(&maps, insertion->call->outside, error) < 0)
        goto out;
    fill_with_unknown_values(unknown, &maps.rank.stack);
    fill_with_unknown_values(unknown, &maps.current);
    bare = reapply_maps(&maps, empty, NULL, error);
    if (bare)
        full = reapply_maps(&maps, unknown, NULL, error);
    if (full)
        result = pass_variables(insertion, bare, unknown, full, error);
out:
    env_destroy(full);
    env_destroy(bare);
    env_destroy(unknown);
    env_destroy(empty);
    reapply_release(&maps);
    return result;
}

static int docker_rewrite_argv(const struct container_call *call, struct error *error)
{
    static const char *const verbs[] = {"run", "create", "exec", NULL};
    struct argv *command = call->command;
    size_t verb = container_skip_options(command, 1, &global_options);
    if (verb < command->count && strcmp(command->words[verb], "container") == 0)
        verb++;
    if (verb == command->count || !text_is_one_of(command->words[verb], verbs))
        return 0;
    size_t image = container_skip_options(command, verb + 1, &options);
    if (image == command->count)
        return 0;
    /* The last option for a name wins, so ours go after the user's. */
    struct insertion insertion = {.call = call,
                                  .at = strcmp(command->words[image - 1], "--") == 0 ? image - 1
                                                                                     : image,
                                  .has_unsetenv = strcmp(call->name, "podman") == 0 &&
                                                  strcmp(command->words[verb], "exec") != 0};
    return pass_map(&insertion, error);
}

const struct container_runtime runtime_docker = {
    .programs = (const char *const[]){"docker", "podman", NULL},
    .rewrite_argv = docker_rewrite_argv,
};
