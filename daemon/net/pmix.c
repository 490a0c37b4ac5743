/* Listening, dialling, and finding the servers that ranks and launchers tell us of. The folder
 * pmix/ has the parts: the list of servers, their key-value stores, and the sessions through them.
 */
#include "daemon/net/pmix.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/net/pmix/dvm_server.h"
#include "daemon/net/pmix/dvm_session.h"
#include "daemon/net/tls.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    MAX_CONNECT_ATTEMPTS = 16,
    FIRST_CONNECT_RETRY_MS = 1000,
    /* The pause between two searches for a launcher's server grows by a share of the time spent. */
    SEARCH_PAUSE_MS = 10,
    SEARCH_PAUSE_DIVISOR = 20,
    SEARCH_TIMEOUT_MS = 60000,
};

/* Listening. */

static char own_id[MAP_ID_LENGTH + 1]; /* empty until this daemon listens */

static void on_session_accepted(void *unused, struct bufferevent *stream)
{
    if (!stream) {
        node.counters.handshakes_failed++;
        log_limited(LOG_WARNING, "a caller through PMIx failed the handshake");
        return;
    }
    node.counters.links_accepted++;
    connection_serve(stream, &(struct peer){.uid = node.uid, .remote = true});
}

static void answer_connect_request(struct dvm_kvs *kvs, const uint8_t *request, size_t size)
{
    struct key key;
    struct error error;
    if (keyfile_get(&key, &error) < 0) {
        log_limited(LOG_WARNING, "can't answer through PMIx: %s", error.text);
        return;
    }
    dvm_session_accept(kvs, request, size, &key, on_session_accepted);
    explicit_bzero(&key, sizeof key);
}

static int start_listening(struct error *error)
{
    if (ticket_new_id(own_id, error) < 0)
        return -1;
    dvm_server_listen(own_id, answer_connect_request);
    return tls_prepare_soon();
}

int pmix_listen(const Wire__Reach *reach, struct contact *contact, struct error *error)
{
    struct key key;
    if (reach->auth == WIRE__AUTH__AUTH_MUNGE) {
        error_set(error, "the PMIx transport needs the key file");
        return error_set_hint(error, "unset RANKENV_AUTH, or use --transport tcp");
    }
    if (keyfile_ensure(&key, error) < 0)
        return -1;
    keyfile_fingerprint(&key, contact->key);
    explicit_bzero(&key, sizeof key);
    if (!*own_id && start_listening(error) < 0)
        return -1;
    const struct dvm_server *server = dvm_server_add_persistent(reach->hint);
    text_copy(contact->hint, sizeof contact->hint, own_id);
    /* A name that is cut short matches no server. Then only ranks, which are told of their server,
     * can reach us. */
    if (server)
        text_copy(contact->hint + MAP_ID_LENGTH, sizeof contact->hint - MAP_ID_LENGTH,
                  server->prrte.dvm);
    return 0;
}

/* Dialling. Several launchers may run on this node, and the other daemon knows only some of them,
 * so a connect request goes through each. */

struct pmix_attempt {
    struct pmix_dial *dial;
    struct dvm_session *session; /* while it waits for an answer */
    const struct dvm_kvs *kvs;   /* the session's */
};

struct pmix_dial {
    char host[HOST_SIZE];
    char listener_id[MAP_ID_LENGTH + 1];
    struct key key;
    struct pmix_attempt attempts[MAX_CONNECT_ATTEMPTS];
    size_t started;
    size_t running;
    int64_t retry_ms;
    struct event *retry_timer;
    struct event *deadline;
    struct link_result result;
    link_dial_callback *done;
    void *arg;
};

static void explain_no_answer(struct pmix_dial *dial)
{
    const struct dvm_server *server = dvm_server_first();
    struct error *error = &dial->result.error;
    if (!server) {
        dial->result.failure = LINK_DENIED;
        error_set(error, "can't reach %s through PMIx: no PRRTE of yours runs on %s", dial->host,
                  node.host);
        error_set_hint(error,
                       "launch with Open MPI 5's mpirun, prterun or prun, or use --transport tcp");
        return;
    }
    const struct process *process = &server->prrte.process;
    if (!server->kvs) {
        error_set(error, "can't use the PMIx server of %s (pid %d) on %s (%s)", process->name,
                  (int)process->pid, node.host, server->error.text);
        error_set_hint(error, "use --transport tcp");
    } else if (!dvm_kvs_is_attached(server->kvs)) {
        error_set(error, "the PMIx server of %s (pid %d) on %s doesn't answer", process->name,
                  (int)process->pid, node.host);
        error_set_hint(error, "check that process, or use --transport tcp");
    } else {
        error_set(error,
                  "the daemon on %s doesn't answer through PMIx: the map has ended, or PRRTE hangs "
                  "or was started elsewhere",
                  dial->host);
        error_set_hint(error, "publish again, or use --transport tcp");
    }
}

static void finish_dial(struct pmix_dial *dial)
{
    for (size_t i = 0; i < dial->started; i++)
        if (dial->attempts[i].session)
            dvm_session_close(dial->attempts[i].session);
    event_free(dial->retry_timer);
    event_free(dial->deadline);
    explicit_bzero(&dial->key, sizeof dial->key);
    if (!dial->result.stream && !*dial->result.error.text)
        explain_no_answer(dial);
    dial->done(dial->arg, &dial->result);
    free(dial);
}

static void on_dial_deadline(evutil_socket_t unused, short what, void *dial)
{
    finish_dial(dial);
}

static void on_session_dialled(void *arg, struct bufferevent *stream)
{
    struct pmix_attempt *attempt = arg;
    struct pmix_dial *dial = attempt->dial;
    attempt->session = NULL;
    dial->result.stream = stream;
    dial->running--;
    if (stream)
        finish_dial(dial);
    else if (dial->running == 0)
        timer_start(dial->deadline, 0); /* by then a store that is closing has said why */
}

static bool awaits_token_in(const struct pmix_dial *dial, const struct dvm_kvs *kvs)
{
    for (size_t i = 0; i < dial->started; i++) {
        const struct pmix_attempt *attempt = &dial->attempts[i];
        if (attempt->session && attempt->kvs == kvs && dvm_session_awaits_token(attempt->session))
            return true;
    }
    return false;
}

static void connect_through_server(struct pmix_dial *dial, struct dvm_server *server)
{
    struct dvm_kvs *kvs = dvm_server_attach(server);
    if (!kvs || awaits_token_in(dial, kvs))
        return;
    struct pmix_attempt *attempt = &dial->attempts[dial->started];
    attempt->dial = dial;
    attempt->kvs = kvs;
    attempt->session =
        dvm_session_dial(kvs, dial->listener_id, &dial->key, on_session_dialled, attempt);
    if (!attempt->session)
        return;
    dial->started++;
    dial->running++;
}

/* This is repeated, each time after twice as long. A helper that died on the other side has left
 * its tokens, and a connect request that is sent with one of those is lost. */
static void connect_through_all_servers(struct pmix_dial *dial)
{
    struct dvm_server *server = dvm_server_first();
    while (server && dial->started < MAX_CONNECT_ATTEMPTS) {
        connect_through_server(dial, server);
        server = dvm_server_next(server);
    }
    if (dial->running > 0)
        timer_start(dial->retry_timer, dial->retry_ms);
    dial->retry_ms *= 2;
}

static void on_retry_timer(evutil_socket_t unused, short what, void *dial)
{
    connect_through_all_servers(dial);
}

static void add_server_of_dvm(void *dvm, const struct prrte_server *server)
{
    if (strcmp(server->dvm, dvm) == 0)
        dvm_server_add(server);
}

/* If no attempt runs afterwards, the dial's result says what kind of failure that is. */
static void start_dial(struct pmix_dial *dial, const struct contact *contact)
{
    struct link_result *result = &dial->result;
    if (node.kind == DAEMON_SITE || strlen(contact->hint) < MAP_ID_LENGTH) {
        result->failure = LINK_DENIED;
        error_set(&result->error, "the daemon on %s can't be reached through PMIx", dial->host);
        return;
    }
    if (keyfile_get_matching(contact->key, &dial->key, &result->error) < 0) {
        result->failure = result->error.code == ERROR_NOT_YET ? LINK_SILENT : LINK_DENIED;
        return;
    }
    memcpy(dial->listener_id, contact->hint, MAP_ID_LENGTH);
    /* A command that PRRTE didn't start has offered us no server. */
    if (!dvm_server_first() && !strchr(contact->transports, TRANSPORT_LETTER_TCP))
        prrte_server_search("/tmp", add_server_of_dvm, (char *)contact->hint + MAP_ID_LENGTH);
    connect_through_all_servers(dial);
    if (dial->running == 0)
        result->failure = LINK_DENIED;
}

void pmix_dial(const struct contact *contact, int64_t timeout_ms, link_dial_callback *done,
               void *arg)
{
    struct pmix_dial *dial = xcalloc(1, sizeof *dial);
    *dial = (struct pmix_dial){.retry_ms = FIRST_CONNECT_RETRY_MS,
                               .retry_timer = timer_new(on_retry_timer, dial),
                               .deadline = timer_new(on_dial_deadline, dial),
                               .done = done,
                               .arg = arg};
    memcpy(dial->host, contact->host, sizeof dial->host);
    start_dial(dial, contact);
    timer_start(dial->deadline, dial->running ? timeout_ms : 0);
}

/* Finding servers. */

/* A search for the server of a launcher that is still starting. */
struct server_search {
    char *folder;
    pid_t launcher;
    bool found;
    int64_t started_ms;
    struct event *timer;
};

static void add_server_of_launcher(void *arg, const struct prrte_server *server)
{
    struct server_search *search = arg;
    if (server->process.pid == search->launcher) {
        search->found = true;
        dvm_server_add(server);
    }
}

/* Wherever its settings have put its session folder, PRRTE holds hwloc.sm open there. */
static void search_beside_open_files(struct server_search *search)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/fd", (int)search->launcher);
    DIR *files = opendir(path);
    if (!files)
        return;
    while (!search->found) {
        const struct dirent *entry = readdir(files);
        if (!entry)
            break;
        ssize_t length = readlinkat(dirfd(files), entry->d_name, path, sizeof path - 1);
        if (length < 0)
            continue;
        path[length] = '\0';
        char *name = strrchr(path, '/');
        if (name && strcmp(name, "/hwloc.sm") == 0) {
            *name = '\0';
            prrte_server_search(path, add_server_of_launcher, search);
        }
    }
    closedir(files);
}

/* prun never has a server of its own. Open MPI 4's mpirun has none that we would find, so the
 * search for that one runs until it ends or the timeout. */
static bool may_yet_start_server(pid_t launcher)
{
    struct process process;
    return process_read(launcher, &process) && strcmp(process.name, "prun") != 0;
}

static void on_search_timer(evutil_socket_t unused, short what, void *arg)
{
    struct server_search *search = arg;
    int64_t spent_ms = io_now_ms() - search->started_ms;
    prrte_server_search(search->folder, add_server_of_launcher, search);
    search_beside_open_files(search);
    if (!search->found && spent_ms < SEARCH_TIMEOUT_MS && may_yet_start_server(search->launcher)) {
        timer_start(search->timer, SEARCH_PAUSE_MS + spent_ms / SEARCH_PAUSE_DIVISOR);
        return;
    }
    event_free(search->timer);
    free(search->folder);
    free(search);
}

static void start_server_search(const char *folder, pid_t launcher)
{
    struct server_search *search = xcalloc(1, sizeof *search);
    *search = (struct server_search){.folder = xstrdup(folder),
                                     .launcher = launcher,
                                     .started_ms = io_now_ms(),
                                     .timer = timer_new(on_search_timer, search)};
    timer_start(search->timer, SEARCH_PAUSE_MS);
}

static void add_server_with_uri(void *uri, const struct prrte_server *server)
{
    if (strcmp(server->uri, uri) == 0)
        dvm_server_add(server);
}

void pmix_handle_offer(struct request *request)
{
    const Wire__Offer *offer = request->message->offer;
    if (*offer->uri) {
        prrte_server_search(offer->folder, add_server_with_uri, offer->uri);
    } else if (dvm_server_is_listening()) {
        dvm_server_add_persistent(offer->folder);
        start_server_search(offer->folder, (pid_t)offer->launcher);
    }
    request_reply(request, BARE_MESSAGE(DONE, done));
}
