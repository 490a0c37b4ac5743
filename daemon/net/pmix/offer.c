/* Finds the PMIx server that a rank or a launcher of this node has told the daemon of. */
#include "daemon/net/pmix.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/node.h"
#include "daemon/net/pmix/dvm_server.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    LOOK_AGAIN_MS = 10,
    LOOK_FOR_MS = 60000,
};

/* A launcher whose server isn't there yet. */
struct lookout {
    char *folder;
    pid_t launcher;
    bool found;
    int64_t started_ms;
    struct event *timer;
};

static void add_if_launchers(void *arg, const struct prrte_server *server)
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
            prrte_server_search(path, add_if_launchers, lookout);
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
    prrte_server_search(lookout->folder, add_if_launchers, lookout);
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
    struct lookout *lookout = xcalloc(1, sizeof *lookout);
    *lookout = (struct lookout){.folder = xstrdup(folder),
                                .launcher = launcher,
                                .started_ms = io_now_ms(),
                                .timer = timer_new(look, lookout)};
    timer_start(lookout->timer, LOOK_AGAIN_MS);
}

static void add_if_named(void *uri, const struct prrte_server *server)
{
    if (strcmp(server->uri, uri) == 0)
        servers_add(server);
}

void pmix_offered(struct request *request)
{
    const Wire__Offer *offer = request->message->offer;
    if (*offer->uri) {
        prrte_server_search(offer->folder, add_if_named, offer->uri);
    } else if (servers_are_listened_to()) {
        servers_add_dvms(offer->folder);
        look_out(offer->folder, (pid_t)offer->launcher);
    }
    request_reply(request, BARE_MESSAGE(DONE, done));
}
