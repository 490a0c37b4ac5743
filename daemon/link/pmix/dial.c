/* The dialling half of the PMIx transport. Several launchers may run on this node, of which the
 * other daemon knows only some, so it knocks through them all. */
#include "daemon/link/pmix.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/link/pmix/line.h"
#include "daemon/link/pmix/servers.h"
#include "proto/base/program.h"

enum {
    MOST_KNOCKS = 8
};

struct knock {
    struct race *race;
    struct line *line; /* while it waits */
};

struct race {
    char host[HOST_SIZE];
    struct knock knocks[MOST_KNOCKS];
    size_t waiting;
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
    for (size_t i = 0; i < MOST_KNOCKS; i++)
        if (race->knocks[i].line)
            line_cancel(race->knocks[i].line);
    event_free(race->deadline);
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

static void add_if_of_dvm(void *dvm, const struct rendezvous *server)
{
    if (strcmp(server->dvm, dvm) == 0)
        servers_add(server);
}

static void knock_everywhere(struct race *race, const struct contact *contact,
                             const struct key *key)
{
    char door[BOX_KEY_SIZE];
    snprintf(door, sizeof door, PMIX_DOOR_FORMAT, contact->hint);
    /* A command that PRRTE didn't start has no server to offer. */
    if (!servers_next(NULL) && !strchr(contact->transports, TRANSPORT_LETTER_TCP))
        rendezvous_search("/tmp", add_if_of_dvm, (char *)contact->hint + TICKET_ID_LENGTH);
    for (struct server *server = NULL;
         race->waiting < MOST_KNOCKS && (server = servers_next(server));) {
        struct knock *knock = &race->knocks[race->waiting];
        struct box *box = server_box(server);
        *knock = (struct knock){race, box ? line_dial(box, door, key, opened, knock) : NULL};
        race->waiting += knock->line != NULL;
    }
    if (race->waiting == 0)
        race->result.trouble = LINK_DENIED;
}

void pmix_dial(const struct contact *contact, int64_t patience_ms, link_dialled *done, void *arg)
{
    struct key key;
    struct race *race = must_calloc(1, sizeof *race);
    *race = (struct race){.deadline = timer_new(finish, race), .done = done, .arg = arg};
    memcpy(race->host, contact->host, sizeof race->host);
    if (node.kind == DAEMON_SITE || strlen(contact->hint) < TICKET_ID_LENGTH) {
        race->result.trouble = LINK_DENIED;
        error_set(&race->result.error, "the daemon on %s can't be reached through PMIx",
                  race->host);
    } else if (keyfile_read_matching(contact->key, &key, &race->result.error) < 0) {
        race->result.trouble = errno == ENOENT ? LINK_SILENT : LINK_DENIED;
    } else {
        knock_everywhere(race, contact, &key);
    }
    explicit_bzero(&key, sizeof key);
    timer_start(race->deadline, race->waiting ? patience_ms : 0);
}
