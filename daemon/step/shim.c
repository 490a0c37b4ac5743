#include "daemon/step/shim.h"

#include <string.h>

#include "proto/step/shim.h"
#include "proto/util/install.h"
#include "proto/util/preload.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

static void mark_seen(const Step__Shim *shim, struct env *env)
{
    struct buffer seen = {0};
    char digest[SHIM_DIGEST_SIZE];
    for (size_t i = 0; i < shim->n_watched; i++) {
        const char *value = env_get(env, shim->watched[i]);
        if (!value)
            continue;
        shim_digest(shim->watched[i], value, digest);
        buffer_add_text(&seen, digest);
    }
    if (seen.size)
        env_set_buffer(env, SHIM_SEEN_VARIABLE, &seen);
}

static bool is_launcher(const Step__Shim *shim, const struct preload_target *target)
{
    for (size_t i = 0; i < shim->n_programs; i++)
        if (strcmp(shim->programs[i], text_basename(target->path)) == 0 ||
            strcmp(shim->programs[i], target->name) == 0)
            return true;
    return false;
}

static int go_through_helper(struct spawn *spawn, struct arena *arena, struct error *error)
{
    char *helper = check_oom(arena_alloc(arena, PATH_MAX));
    const char *front[] = {helper, SHIM_EXEC_FLAG, "rankenv-step", "--", spawn->path};
    size_t count = 1;
    while (spawn->argv[count - 1])
        count++;
    char **argv = check_oom(arena_alloc(arena, sizeof front + count * sizeof *argv));
    memcpy(argv, front, sizeof front);
    memcpy(argv + COUNT_OF(front), spawn->argv, count * sizeof *argv);
    spawn->argv = argv;
    spawn->path = helper;
    return install_path(INSTALL_HELPERS "/" SHIM_HELPER, helper, error);
}

int shim_prepare(struct spawn *spawn, const Step__Shim *shim, struct env *env, struct arena *arena,
                 struct error *error)
{
    char path[PATH_MAX];
    struct preload_target target;
    env_set(env, SHIM_TICKET_VARIABLE, shim->ticket);
    mark_seen(shim, env);
    spawn->envp = check_oom(env_array(env));
    if (!shim_is_wanted(env_get(env, SHIM_NESTED_VARIABLE)))
        return 0;
    if (install_path(INSTALL_HELPERS "/" PRELOAD_SHIM, path, error) < 0)
        return -1;
    preload_inspect(&target, spawn->path, path);
    if (is_launcher(shim, &target)) {
        target = (struct preload_target){.path = "", .way = PRELOAD_AUDIT};
        if (go_through_helper(spawn, arena, error) < 0)
            return -1;
    }
    struct preload preload = {&target, path, spawn->envp, NULL};
    spawn->envp =
        preload_environment(&preload, check_oom(arena_alloc(arena, preload_size(&preload))));
    return 0;
}
