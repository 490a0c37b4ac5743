/* A folder is made as by mkdir -p, and many ranks may make the same one at once. */
#include "proto/map/folders.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/text.h"

/* Returns 0, or -1 with errno set. */
static int make_with_parents(char *path)
{
    if (mkdir(path, ACCESSPERMS) == 0 || errno == EEXIST)
        return 0;
    char *slash = strrchr(path, '/');
    if (errno != ENOENT || !slash || slash == path)
        return -1;
    *slash = '\0';
    int result = make_with_parents(path);
    *slash = '/';
    if (result < 0)
        return -1;
    return mkdir(path, ACCESSPERMS) == 0 || errno == EEXIST ? 0 : -1;
}

static int make_folder(const char *value)
{
    char path[PATH_MAX];
    struct stat status;
    if (!text_copy(path, sizeof path, value)) {
        errno = ENAMETOOLONG;
        return -1;
    }
    if (make_with_parents(path) < 0 || stat(path, &status) < 0)
        return -1;
    if (S_ISDIR(status.st_mode))
        return access(path, W_OK | X_OK);
    errno = ENOTDIR;
    return -1;
}

static int carry_out(struct trace *trace, const struct map_rule *rule, const char *value,
                     struct error *error)
{
    if (!value || !*value)
        return error_set(error, "mkdir %.80s names no folder, since it is %s", rule->name,
                         value ? "empty" : "not set");
    if (make_folder(value) == 0)
        return 0;
    const char *cause = strerror(errno);
    bool is_secret = trace_secrecy(trace, rule->name, value) != SECRECY_NONE;
    return error_set(error, "mkdir %.80s can't make %.300s, or write there: %s", rule->name,
                     is_secret ? "its folder" : value, cause);
}

int folders_make_for_rank(struct trace *trace, const struct env *env, struct error *error)
{
    const struct traced_map *traced;
    for (traced = STAILQ_FIRST(&trace->maps); traced; traced = STAILQ_NEXT(traced, link)) {
        for (size_t i = 0; i < map_rule_count(traced->map); i++) {
            const struct map_rule *rule = map_rule_at(traced->map, i);
            if (rule->kind == MAP_MKDIR && trace_rule_holds(traced, rule) &&
                carry_out(trace, rule, env_get(env, rule->name), error) < 0)
                return map_prefix_origin(rule->origin, error);
        }
    }
    return 0;
}

bool folders_make_common(const struct map *map, const struct env *env)
{
    bool made_all = true;
    for (size_t i = 0; map_has_kind(map, MAP_MKDIR) && i < map_rule_count(map); i++) {
        const struct map_rule *rule = map_rule_at(map, i);
        if (rule->kind != MAP_MKDIR)
            continue;
        const char *value = env_get(env, rule->name);
        made_all &= !rule->scope && value && make_folder(value) == 0;
    }
    return made_all;
}
