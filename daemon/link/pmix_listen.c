/* The listening half of the PMIx transport, and how a daemon learns of servers. */
#include "daemon/link/pmix.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/link/pmix_line.h"
#include "daemon/link/pmix_servers.h"
#include "daemon/link/tls.h"
#include "proto/base/io.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

enum {
    LOOK_AGAIN_MS = 10,
    LOOK_FOR_MS = 60000,
    PREPARE_AFTER_MS = 2,
};

/* A launcher whose server isn't there yet. */
struct lookout {
    char *folder;
    pid_t launcher;
    bool found;
    int64_t started_ms;
    struct event *timer;
};

static char own_id[TICKET_ID_LENGTH + 1];

static void accepted(void *arg, struct bufferevent *stream)
{
    if (stream) {
        node.counters.links_accepted++;
        connection_serve(stream, &(struct peer){.uid = node.uid, .remote = true});
    } else {
        node.counters.handshakes_failed++;
        log_limited(LOG_WARNING, "a caller through PMIx failed the handshake");
    }
}

static void knocked(struct box *box, const uint8_t *knock, size_t size)
{
    struct key key;
    struct error error;
    if (keyfile_read(&key, &error) < 0) {
        log_limited(LOG_WARNING, "can't answer through PMIx: %s", error.text);
        return;
    }
    line_accept(box, knock, size, &key, accepted);
    explicit_bzero(&key, sizeof key);
}

static void prepare(evutil_socket_t unused, short what, void *arg)
{
    tls_prepare();
}

static int open_door(struct error *error)
{
    static char door[BOX_KEY_SIZE];
    if (ticket_new_id(own_id, error) < 0)
        return -1;
    snprintf(door, sizeof door, PMIX_DOOR_FORMAT, own_id);
    servers_listen(door, knocked);
    /* Once the answer has gone, while the launcher is still starting. */
    return event_base_once(node.base, -1, EV_TIMEOUT, prepare, NULL,
                           &(struct timeval){.tv_usec = PREPARE_AFTER_MS * 1000L});
}

static void add_dvm(void *arg, const struct rendezvous *server)
{
    struct contact *contact = arg;
    if (!rendezvous_is_persistent(server))
        return;
    servers_add(server);
    /* A name that is cut short matches no server, and only ranks will find their way. */
    if (contact)
        text_copy(contact->hint + TICKET_ID_LENGTH, sizeof contact->hint - TICKET_ID_LENGTH,
                  server->dvm);
}

int pmix_listen(const Wire__Reach *reach, struct contact *contact, struct error *error)
{
    struct key key;
    if (reach->auth == WIRE__AUTH__AUTH_MUNGE)
        return error_set(error, "the PMIx transport needs the key file; unset RANKENV_AUTH, or use "
                                "--transport tcp");
    if (keyfile_ensure(&key, error) < 0)
        return -1;
    keyfile_fingerprint(&key, contact->key);
    explicit_bzero(&key, sizeof key);
    if (!*own_id && open_door(error) < 0)
        return -1;
    text_copy(contact->hint, sizeof contact->hint, own_id);
    rendezvous_search(reach->hint, add_dvm, contact);
    return 0;
}

static void add_if_launchers(void *arg, const struct rendezvous *server)
{
    struct lookout *lookout = arg;
    if (server->process.pid == lookout->launcher) {
        lookout->found = true;
        servers_add(server);
    }
}

/* Wherever its settings have put its session folder, PRRTE holds a file open there. */
static void look_beside_open_files(struct lookout *lookout)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/fd", (int)lookout->launcher);
    DIR *files = opendir(path);
    if (!files)
        return;
    for (const struct dirent *entry; !lookout->found && (entry = readdir(files));) {
        ssize_t length = readlinkat(dirfd(files), entry->d_name, path, sizeof path - 1);
        path[length < 0 ? 0 : length] = '\0';
        char *name = strrchr(path, '/');
        if (name && strcmp(name, "/hwloc.sm") == 0) {
            *name = '\0';
            rendezvous_search(path, add_if_launchers, lookout);
        }
    }
    closedir(files);
}

/* prun has no server of its own, and neither has Open MPI 4's mpirun one that we could find. */
static void look(evutil_socket_t unused, short what, void *arg)
{
    struct lookout *lookout = arg;
    struct process process;
    int64_t spent = io_now_ms() - lookout->started_ms;
    rendezvous_search(lookout->folder, add_if_launchers, lookout);
    look_beside_open_files(lookout);
    if (!lookout->found && spent < LOOK_FOR_MS && process_read(lookout->launcher, &process) &&
        strcmp(process.name, "prun") != 0) {
        timer_start(lookout->timer, LOOK_AGAIN_MS + spent / 20);
        return;
    }
    event_free(lookout->timer);
    free(lookout->folder);
    free(lookout);
}

static void look_out(const char *folder, pid_t launcher)
{
    struct lookout *lookout = must_calloc(1, sizeof *lookout);
    *lookout = (struct lookout){.folder = must_strdup(folder),
                                .launcher = launcher,
                                .started_ms = io_now_ms(),
                                .timer = timer_new(look, lookout)};
    timer_start(lookout->timer, LOOK_AGAIN_MS);
}

static void add_if_named(void *uri, const struct rendezvous *server)
{
    if (strcmp(server->uri, uri) == 0)
        servers_add(server);
}

void pmix_offered(struct request *request)
{
    const Wire__Offer *offer = request->message->offer;
    if (*offer->uri) {
        rendezvous_search(offer->folder, add_if_named, offer->uri);
    } else if (*own_id) {
        rendezvous_search(offer->folder, add_dvm, NULL);
        look_out(offer->folder, (pid_t)offer->launcher);
    }
    request_reply(request, BARE_MESSAGE(DONE, done));
}
