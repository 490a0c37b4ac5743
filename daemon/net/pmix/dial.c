/* The dialling half of the PMIx transport. Several launchers may run on this node, of which the
 * other daemon knows only some, so it knocks through them all. */
#include "daemon/net/pmix.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/net/pmix/dvm_server.h"
#include "daemon/net/pmix/dvm_session.h"
#include "proto/util/program.h"

enum {
    MAX_KNOCKS = 16,
    FIRST_AGAIN_MS = 1000,
};

struct knock {
    struct race *race;
    struct line *line; /* while it waits */
};

struct race {
    char host[HOST_SIZE];
    char door[BOX_KEY_SIZE];
    struct key key;
    struct knock knocks[MAX_KNOCKS];
    size_t made;
    size_t waiting;
    int64_t again_ms;
    struct event *again;
    struct event *deadline;
    struct link_result result;
    link_dialled *done;
    void *arg;
};

static void explain_silence(struct race *race)
{
    const struct server *server = servers_next(NULL);
    struct error *error = &race->result.error;
    if (!server) {
        race->result.trouble = LINK_DENIED;
        error_set(error,
                  "can't reach %s through PMIx: no PRRTE of yours runs on %s; launch with Open MPI "
                  "5's mpirun, prterun or prun, or use --transport tcp",
                  race->host, node.host);
    } else if (!server->box) {
        error_set(error, "can't use the PMIx server of %s (pid %d) on %s (%s); use --transport tcp",
                  server->place.process.name, (int)server->place.process.pid, node.host,
                  server->trouble.text);
    } else if (!box_is_attached(server->box)) {
        error_set(error,
                  "the PMIx server of %s (pid %d) on %s doesn't answer; check that process, or use "
                  "--transport tcp",
                  server->place.process.name, (int)server->place.process.pid, node.host);
    } else {
        error_set(error,
                  "the daemon on %s doesn't answer through PMIx: the map has ended, or PRRTE hangs "
                  "or was started elsewhere; publish again, or use --transport tcp",
                  race->host);
    }
}

static void finish(evutil_socket_t unused, short what, void *arg)
{
    struct race *race = arg;
    for (size_t i = 0; i < MAX_KNOCKS; i++)
        if (race->knocks[i].line)
            line_cancel(race->knocks[i].line);
    event_free(race->again);
    event_free(race->deadline);
    explicit_bzero(&race->key, sizeof race->key);
    if (!race->result.stream && !*race->result.error.text)
        explain_silence(race);
    race->done(race->arg, &race->result);
    free(race);
}

static void opened(void *arg, struct bufferevent *stream)
{
    struct knock *knock = arg;
    struct race *race = knock->race;
    knock->line = NULL;
    race->result.stream = stream;
    race->waiting--;
    if (stream)
        finish(-1, 0, race);
    else if (race->waiting == 0)
        timer_start(race->deadline, 0); /* by when a box that is closing has said why */
}

static void add_if_of_dvm(void *dvm, const struct prrte_server *server)
{
    if (strcmp(server->dvm, dvm) == 0)
        servers_add(server);
}

/* And again later, each time after twice as long: the lookup of a helper that died on the other
 * side still waits in the server, and may take a knock. */
static void knock_everywhere(evutil_socket_t unused, short what, void *arg)
{
    struct race *race = arg;
    size_t before = race->made;
    for (struct server *server = NULL;
         race->made < MAX_KNOCKS && (server = servers_next(server));) {
        struct knock *knock = &race->knocks[race->made];
        struct box *box = server_box(server);
        *knock = (struct knock){race,
                                box ? line_dial(box, race->door, &race->key, opened, knock) : NULL};
        race->made += knock->line != NULL;
    }
    race->waiting += race->made - before;
    if (race->made > before)
        timer_start(race->again, race->again_ms);
    race->again_ms *= 2;
}

static void start_knocking(struct race *race, const struct contact *contact)
{
    snprintf(race->door, sizeof race->door, PMIX_DOOR_FORMAT, contact->hint);
    /* A command that PRRTE didn't start has no server to offer. */
    if (!servers_next(NULL) && !strchr(contact->transports, TRANSPORT_LETTER_TCP))
        prrte_server_search("/tmp", add_if_of_dvm, (char *)contact->hint + MAP_ID_LENGTH);
    knock_everywhere(-1, 0, race);
    if (race->waiting == 0)
        race->result.trouble = LINK_DENIED;
}

void pmix_dial(const struct contact *contact, int64_t timeout_ms, link_dialled *done, void *arg)
{
    struct race *race = xcalloc(1, sizeof *race);
    *race = (struct race){.again_ms = FIRST_AGAIN_MS,
                          .again = timer_new(knock_everywhere, race),
                          .deadline = timer_new(finish, race),
                          .done = done,
                          .arg = arg};
    memcpy(race->host, contact->host, sizeof race->host);
    if (node.kind == DAEMON_SITE || strlen(contact->hint) < MAP_ID_LENGTH) {
        race->result.trouble = LINK_DENIED;
        error_set(&race->result.error, "the daemon on %s can't be reached through PMIx",
                  race->host);
    } else if (keyfile_read_matching(contact->key, &race->key, &race->result.error) < 0) {
        race->result.trouble = errno == ENOENT ? LINK_SILENT : LINK_DENIED;
    } else {
        start_knocking(race, contact);
    }
    timer_start(race->deadline, race->waiting ? timeout_ms : 0);
}
