/* rankenv update: makes a new version of a published map, with more rules or with other ones. */
#include "client/cli/head.h"
#include "client/cli/options.h"
#include "client/cli/verbs.h"
#include "client/rpc/maps.h"
#include "proto/util/program.h"

static int add_rules(struct map_handle *handle, const struct map *rules, struct arena *arena,
                     struct error *error)
{
    struct map *whole;
    if (!maps_extend(handle, rules, &whole, arena, error))
        return -1;
    /* Only the new rules are linted, but in the light of the old ones. */
    map_lint(whole, map_rule_count(whole) - map_rule_count(rules), options_warn, NULL);
    map_destroy(whole);
    return 0;
}

static int replace_rules(struct map_handle *handle, const struct map *rules, struct arena *arena,
                         struct error *error)
{
    map_lint(rules, 0, options_warn, NULL);
    return maps_overwrite(handle, rules, arena, error) ? 0 : -1;
}

int verb_update(char **args)
{
    struct error error;
    struct arena arena = {0};
    struct map_handle handle;
    bool replace = false;
    struct map *rules = check_oom(map_create());
    const struct option_spec options[] = {
        {"--replace", NULL, NULL, "drop the map's own rules first", .flag = &replace},
        {0},
    };
    const struct command_spec command = {
        .verb = "update",
        .usage = "[MAP] [OPTIONS] RULES",
        .about = "Makes a new version of a published map, with RULES after its own. Launches that\n"
                 "have begun keep theirs. MAP is a name or a ticket; by default $RANKENV_TICKET.",
        .options = options,
    };
    const char *name = options_read_map_name_and_rules(&command, args, rules);
    int result;
    if (maps_open(&handle, name, head_env(), &error) < 0)
        result = error_set(&error, "%s%s", error.text, options_file_hint(name));
    else if (map_rule_count(rules) == 0 && !map_has_files(rules))
        result = error_set(&error, "update was given no rules; see rankenv update --help");
    else if (replace)
        result = replace_rules(&handle, rules, &arena, &error);
    else
        result = add_rules(&handle, rules, &arena, &error);
    daemon_close(&handle.daemon);
    arena_release(&arena);
    map_destroy(rules);
    return result < 0 ? log_error("%s", error.text) : 0;
}
