/* A member's place in the list is its number, from which wire_tree_parent works out its ancestors.
 */
#include "daemon/net/tree.h"

#include <ctype.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/net/credential.h"
#include "daemon/net/tcp.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/message.h"

enum {
    MARK_DOWN_MS = 30000,
    MIN_FANOUT = 2,
};

struct member {
    const char *host;
    const char *contact;
    int64_t down_until_ms;
};

static struct {
    struct arena arena;
    struct member *members;
    size_t count;
    size_t fanout;
    struct table by_name; /* by each whole name, and by each name without its domain */
} tree;

/* A name that starts with a digit may be an address, and stays whole. */
static void strip_domain(const char *host, char name[HOST_SIZE])
{
    text_copy(name, HOST_SIZE, host);
    if (!isdigit((unsigned char)*name))
        name[strcspn(name, ".")] = '\0';
}

static struct member *find_member(const char *host)
{
    struct member *member = table_get(&tree.by_name, host);
    if (member)
        return member;
    char name[HOST_SIZE];
    strip_domain(host, name);
    return table_get(&tree.by_name, name);
}

static char *copy_into_tree(const char *text)
{
    return check_oom(arena_strdup(&tree.arena, text));
}

/* The first member to claim a name keeps it. */
static void index_member(const char *name, struct member *member)
{
    if (!table_get(&tree.by_name, name))
        check_oom_status(table_put(&tree.by_name, copy_into_tree(name), member));
}

void tree_set_members(const struct tree_member *members, size_t count, size_t fanout)
{
    arena_release(&tree.arena);
    table_release(&tree.by_name);
    tree.members = check_oom(arena_alloc(&tree.arena, count * sizeof *tree.members));
    tree.count = count;
    tree.fanout = fanout < MIN_FANOUT ? MIN_FANOUT : fanout;
    for (size_t i = 0; i < count; i++) {
        tree.members[i] = (struct member){.host = copy_into_tree(members[i].host)};
        if (members[i].contact)
            tree.members[i].contact = copy_into_tree(members[i].contact);
        index_member(members[i].host, &tree.members[i]);
    }
    /* These come second, so that none hides another member's whole name. */
    for (size_t i = 0; i < count; i++) {
        char name[HOST_SIZE];
        strip_domain(members[i].host, name);
        index_member(name, &tree.members[i]);
    }
}

bool tree_has(const char *host)
{
    return find_member(host) != NULL;
}

static int get_contact(const struct member *member, struct contact *contact, struct error *error)
{
    if (member->contact)
        return contact_parse(member->contact, contact, error);
    *contact =
        (struct contact){.site = true, .transports = {TRANSPORT_LETTER_TCP}, .port = tcp_port()};
    text_copy(contact->host, sizeof contact->host, member->host);
    return credential_offer(WIRE__AUTH__AUTH_AUTO, contact, error);
}

/* Returns the root at the latest, even if that is marked down. */
static const struct member *nearest_ancestor(const struct member *self, const struct member *root)
{
    size_t root_index = (size_t)(root - tree.members);
    size_t index = (size_t)(self - tree.members);
    do
        index = wire_tree_parent(index, root_index, tree.count, tree.fanout);
    while (index != root_index && tree.members[index].down_until_ms > io_now_ms());
    return &tree.members[index];
}

int tree_next_hop(const struct contact *origin, bool direct, struct contact *hop,
                  struct error *error)
{
    const struct member *root = find_member(origin->host);
    const struct member *self = find_member(node.host);
    bool is_site = node.kind == DAEMON_SITE;
    if (is_site && !root) {
        error_set(error, "%s is not among the peers of the site daemon on %s", origin->host,
                  node.host);
        return error_set_hint(error, "ask an admin to add it, or set RANKENV_DAEMON=private");
    }
    /* A map that is to travel by PMIx, or between the two kinds of daemon, takes no detour. */
    if (origin->site != is_site || *origin->transports != TRANSPORT_LETTER_TCP)
        direct = true;

    const struct member *next = root;
    if (!direct && root && self)
        next = nearest_ancestor(self, root);
    if (next != root)
        return get_contact(next, hop, error) < 0 ? -1 : 1;
    /* A site daemon dials only what its configuration names, never a ticket's addresses. */
    if (is_site)
        return get_contact(root, hop, error);
    *hop = *origin;
    return 0;
}

void tree_mark_down(const char *host)
{
    struct member *member = find_member(host);
    if (member)
        member->down_until_ms = io_now_ms() + MARK_DOWN_MS;
}
