/* Finds the user's maps in all the daemons of this node: the site's, and every private one. */
#include "client/rpc/maps.h"

#include <stdlib.h>
#include <string.h>

#include "client/rpc/daemon_scope.h"

static int add_maps(struct daemon daemon, struct buffer *maps, struct arena *arena,
                    struct error *error)
{
    if (daemon_open(&daemon, error) < 0)
        return 0;
    const Wire__Message *reply =
        daemon_ask(&daemon, BARE_MESSAGE(LIST, list), WIRE__MESSAGE__BODY_LISTING, 0, arena, error);
    /* One that ended meanwhile had no maps. */
    bool ended = !reply && daemon.fd < 0 && daemon_open(&daemon, &(struct error){0}) < 0;
    daemon_close(&daemon);
    if (!reply)
        return ended ? 0 : -1;
    size_t size = reply->listing->n_maps * sizeof(Wire__Summary *);
    return buffer_append(maps, reply->listing->maps, size) < 0 ? error_no_memory(error) : 0;
}

static int by_age(const void *left, const void *right)
{
    const Wire__Summary *a = *(Wire__Summary *const *)left;
    const Wire__Summary *b = *(Wire__Summary *const *)right;
    if (a->published_at != b->published_at)
        return a->published_at < b->published_at ? -1 : 1;
    return strcmp(a->ticket, b->ticket);
}

const Wire__Listing *maps_list(struct arena *arena, struct error *error)
{
    struct buffer maps = {0};
    struct buffer scopes = {0};
    daemon_scope_list(&scopes);
    int result = add_maps(daemon_running(DAEMON_SITE, 0), &maps, arena, error);
    for (size_t at = 0; result == 0 && at < scopes.size; at += sizeof(uint64_t)) {
        uint64_t scope;
        memcpy(&scope, scopes.data + at, sizeof scope);
        result = add_maps(daemon_running(DAEMON_HOME, scope), &maps, arena, error);
    }
    Wire__Listing *listing = result == 0 ? arena_alloc(arena, sizeof *listing) : NULL;
    void *list = listing ? arena_copy(arena, maps.data, maps.size) : NULL;
    if (list) {
        wire__listing__init(listing);
        listing->maps = list;
        listing->n_maps = maps.size / sizeof(Wire__Summary *);
        qsort(list, listing->n_maps, sizeof(Wire__Summary *), by_age);
    } else if (result == 0) {
        error_no_memory(error);
    }
    buffer_release(&maps);
    buffer_release(&scopes);
    return list ? listing : NULL;
}
