#include "daemon/net/tree.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/net/credential.h"
#include "daemon/net/tcp.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/route.h"

enum {
    MARK_DOWN_MS = 30000
};

struct member {
    const char *host;
    const char *contact;
    int64_t shunned_until;
};

static struct tree {
    struct arena arena;
    struct member *members;
    size_t count;
    size_t fanout;
    struct table by_name; /* the whole name, and what comes before its first dot */
} tree;

static void shorten(const char *host, char name[HOST_SIZE])
{
    text_copy(name, HOST_SIZE, host);
    if (!isdigit((unsigned char)*name))
        name[strcspn(name, ".")] = '\0';
}

static struct member *find(const char *host)
{
    char name[HOST_SIZE];
    shorten(host, name);
    struct member *member = table_get(&tree.by_name, host);
    return member ? member : table_get(&tree.by_name, name);
}

static void enter(const char *name, struct member *member)
{
    if (!table_get(&tree.by_name, name))
        check_oom_status(
            table_put(&tree.by_name, check_oom(arena_strdup(&tree.arena, name)), member));
}

void tree_set_members(const struct tree_member *members, size_t count, size_t fanout)
{
    arena_release(&tree.arena);
    table_release(&tree.by_name);
    tree.members = check_oom(arena_alloc(&tree.arena, count * sizeof *tree.members));
    tree.count = count;
    tree.fanout = fanout < 2 ? 2 : fanout;
    for (size_t i = 0; i < count; i++) {
        const char *contact = members[i].contact;
        tree.members[i] = (struct member){
            .host = check_oom(arena_strdup(&tree.arena, members[i].host)),
            .contact = contact ? check_oom(arena_strdup(&tree.arena, contact)) : NULL};
        enter(members[i].host, &tree.members[i]);
    }
    for (size_t i = 0; i < count; i++) {
        char name[HOST_SIZE];
        shorten(members[i].host, name);
        enter(name, &tree.members[i]);
    }
}

static int contact_of(const struct member *member, struct contact *contact, struct error *error)
{
    if (member->contact)
        return contact_parse(member->contact, contact, error);
    *contact =
        (struct contact){.site = true, .transports = {TRANSPORT_LETTER_TCP}, .port = tcp_port()};
    text_copy(contact->host, sizeof contact->host, member->host);
    return credential_offer(WIRE__AUTH__AUTH_AUTO, contact, error);
}

static const struct member *nearest_ancestor(const struct member *self, const struct member *root)
{
    size_t top = (size_t)(root - tree.members);
    size_t place = (size_t)(self - tree.members);
    do
        place = route_parent(place, top, tree.count, tree.fanout);
    while (place != top && tree.members[place].shunned_until > io_now_ms());
    return &tree.members[place];
}

int tree_next_hop(const struct contact *origin, bool direct, struct contact *hop,
                  struct error *error)
{
    const struct member *root = find(origin->host);
    const struct member *self = find(node.host);
    bool site = node.kind == DAEMON_SITE;
    if (site && !root)
        return error_set(error,
                         "%s is not among the peers of the site daemon on %s; ask an admin "
                         "to add it, or set RANKENV_DAEMON=private",
                         origin->host, node.host);
    /* A map that is to travel by PMIx, or between the two kinds of daemon, takes no detour. */
    direct |= origin->site != site || *origin->transports != TRANSPORT_LETTER_TCP;
    const struct member *next = !direct && root && self ? nearest_ancestor(self, root) : root;
    if (next != root)
        return contact_of(next, hop, error) < 0 ? -1 : 1;
    *hop = *origin;
    return site ? contact_of(root, hop, error) : 0;
}

bool tree_has(const char *host)
{
    return find(host) != NULL;
}

void tree_mark_down(const char *host)
{
    struct member *member = find(host);
    if (member)
        member->shunned_until = io_now_ms() + MARK_DOWN_MS;
}
