#include "client/cli/doctor/groups.h"

#include <stdlib.h>

#include "proto/hosts/hosts.h"
#include "proto/util/program.h"

struct group {
    char *key;
    struct finding finding;
    struct hosts hosts;
};

void groups_add(struct groups *groups, const char *host, const struct finding *finding)
{
    struct error error;
    char *key = xasprintf("%d %s %s", (int)finding->level, finding->check, finding->text);
    struct group *group = table_get(&groups->by_key, key);
    if (!group) {
        group = check_oom(arena_alloc(&groups->arena, sizeof *group));
        *group =
            (struct group){check_oom(arena_strdup(&groups->arena, key)),
                           {finding->level, check_oom(arena_strdup(&groups->arena, finding->check)),
                            check_oom(arena_strdup(&groups->arena, finding->text))},
                           {0}};
        check_oom_status(table_put(&groups->by_key, group->key, group));
        check_oom_status(buffer_append(&groups->list, &group, sizeof(struct group *)));
    }
    check_oom_status(hosts_add(&group->hosts, host, 0, &error));
    free(key);
}

void groups_show(struct groups *groups, struct findings *findings)
{
    struct group **list = (void *)groups->list.data;
    for (size_t i = 0; i < groups->list.size / sizeof(struct group *); i++) {
        struct buffer folded = {0};
        check_oom_status(hosts_fold(&list[i]->hosts, &folded));
        findings_add_for(findings, buffer_text(&folded), &list[i]->finding);
        buffer_release(&folded);
        hosts_release(&list[i]->hosts);
    }
    table_release(&groups->by_key);
    buffer_release(&groups->list);
    arena_release(&groups->arena);
}
