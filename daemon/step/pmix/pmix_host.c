/* libpmix reads a new client's greeting with a blocking call. So a connection is handed to it only
 * once the client has written, and a silent one stalls nothing. */
#include "daemon/step/pmix/pmix_host.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/job/first_error.h"
#include "daemon/step/kvs/collectives.h"
#include "daemon/step/pmix/pmix_events.h"
#include "daemon/step/pmix/pmix_jobs.h"
#include "daemon/step/pmix/pmix_library.h"
#include "daemon/step/pmix/pmix_module.h"
#include "daemon/step/pmix/pmix_sockets.h"
#include "daemon/step/pmix/pmix_upcall.h"
#include "proto/step/loopback.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/frame.h"
#include "proto/wire/local.h"

enum {
    MAX_EARLY_EVENTS = 512 /* as many as libpmix itself keeps */
};

enum server_state {
    SERVER_NOT_STARTED,
    SERVER_RUNNING,
    SERVER_FAILED,
};

struct new_client {
    int fd;
    unsigned long inode;
    struct loop_watch *watch;
};

struct modex_request {
    struct modex_request *next;
    const struct rank *rank;
    struct arena arena; /* for `request` */
    const Step__Routed *request;
    bool answered;
    bool rank_had_ended; /* at the last tick */
    /* libpmix's thread sets these, and then posts the request to the loop. */
    pmix_status_t status;
    struct buffer data;
};

static struct {
    const char *folder;
    int listener;
    int listen_error;
    uint16_t port;
    enum server_state state;
    struct job *job;
    /* They can't outlive their job, since a step that has had one serves no other job. */
    struct modex_request *modex_requests;
    struct buffer early_events; /* of Step__Event *, in the job's arena */
} server;

static void answer_modex_once(struct modex_request *modex, bool found)
{
    if (modex->answered)
        return;
    Step__Answer answer = STEP__ANSWER__INIT;
    answer.result = STEP__RESULT__NOT_FOUND;
    if (found) {
        answer.result = STEP__RESULT__OK;
        answer.data = BYTES(modex->data.data, modex->data.size);
    }
    collectives_answer(modex->rank->job->collectives, modex->request, &answer);
    modex->answered = true;
}

static void complete_modex(void *arg)
{
    struct modex_request *modex = arg;
    answer_modex_once(modex, modex->status == PMIX_SUCCESS && !modex->data.failed);
    struct modex_request **place = &server.modex_requests;
    while (*place != modex)
        place = &(*place)->next;
    *place = modex->next;
    buffer_release(&modex->data);
    arena_release(&modex->arena);
    free(modex);
}

/* It runs on libpmix's thread. */
static void on_modex_data(pmix_status_t status, char *data, size_t size, void *arg)
{
    struct modex_request *modex = arg;
    modex->status = status;
    buffer_append(&modex->data, data, size);
    loop_post(complete_modex, modex);
}

static void ask_for_modex(struct modex_request *modex)
{
    pmix_proc_t proc = pmix_info_proc(modex->rank->job->spec->name, modex->rank->number);
    pmix_status_t status = libpmix.server_dmodex_request(&proc, on_modex_data, modex);
    if (status != PMIX_SUCCESS)
        on_modex_data(status, NULL, 0, modex);
}

void pmix_host_serve_modex(struct job *job, const Step__Routed *request)
{
    const struct rank *rank = job_find_rank(job, request->modex_of);
    if (!rank || (!rank->pid && !job->is_held)) {
        Step__Answer answer = STEP__ANSWER__INIT;
        answer.result = STEP__RESULT__NOT_FOUND;
        collectives_answer(job->collectives, request, &answer);
        return;
    }
    job->spent = true;
    struct modex_request *modex = xcalloc(1, sizeof *modex);
    *modex = (struct modex_request){.next = server.modex_requests, .rank = rank};
    modex->request = check_oom(frame_copy(&request->base, &modex->arena));
    server.modex_requests = modex;
    if (server.state == SERVER_RUNNING)
        ask_for_modex(modex);
}

/* A rank's last commit may still be on its way through libpmix, so that gets one more tick. */
void pmix_host_tick(void)
{
    for (struct modex_request *modex = server.modex_requests; modex; modex = modex->next) {
        if (modex->rank_had_ended)
            answer_modex_once(modex, false);
        modex->rank_had_ended = modex->rank->ended;
    }
}

void pmix_host_deliver_event(const Step__Event *event)
{
    if (server.state == SERVER_RUNNING) {
        pmix_events_deliver(event);
    } else if (server.job && server.early_events.size < MAX_EARLY_EVENTS * sizeof(void *)) {
        void *copy = check_oom(frame_copy(&event->base, &server.job->arena));
        check_oom_status(buffer_append(&server.early_events, &copy, sizeof copy));
    }
}

void pmix_host_forget_rank(const struct rank *rank)
{
    if (server.state != SERVER_RUNNING)
        return;
    pmix_sockets_end_session(rank->pid);
    pmix_jobs_remove_rank(rank);
}

/* Passes on what came before there was a server. */
static void catch_up(void)
{
    Step__Event **events = (void *)server.early_events.data;
    for (size_t i = 0; i < server.early_events.size / sizeof(void *); i++)
        pmix_events_deliver(events[i]);
    for (struct modex_request *modex = server.modex_requests; modex; modex = modex->next)
        ask_for_modex(modex);
}

static void start_server(struct job *job, unsigned long client_inode)
{
    struct error error;
    pmix_server_module_t module = pmix_module_for_ranks();
    struct pmix_library_start start = {.client_inode = client_inode,
                                       .likely_client = job->ranks[0].pid,
                                       .folder = server.folder,
                                       .number = (uint32_t)getpid(),
                                       .module = &module};
    job->spent = true;
    pmix_upcall_set_job(job);
    mkdir(job->folder, 0700);
    if (pmix_library_start(&start, &error) < 0 ||
        pmix_jobs_add_own(job, server.folder, &error) < 0) {
        server.state = SERVER_FAILED;
        first_error_report(job, EXIT_OWN_FAILURE, "%s: %s", job->host, error.text);
        return;
    }
    server.state = SERVER_RUNNING;
    catch_up();
}

static void on_client_readable(void *arg, int events)
{
    struct new_client *client = arg;
    char first;
    loop_watch_destroy(client->watch);
    bool has_written = recv(client->fd, &first, 1, MSG_PEEK) > 0;
    bool is_wanted = has_written && server.job && server.job->running;
    if (is_wanted && server.state == SERVER_NOT_STARTED)
        start_server(server.job, client->inode);
    if (is_wanted && server.state == SERVER_RUNNING) {
        pmix_sockets_note(client->fd, client->inode);
        pmix_library_adopt(client->fd);
    } else {
        close(client->fd);
    }
    free(client);
}

static void on_listener_readable(void *watch, int events)
{
    struct new_client accepted;
    accepted.fd = loopback_accept(server.listener, &accepted.inode);
    if (accepted.fd < 0) {
        if (server.job && (errno == EMFILE || errno == ENFILE))
            first_error_report(server.job, EXIT_OWN_FAILURE,
                               "%s: no descriptor is left for a PMIx client; raise ulimit -Hn",
                               server.job->host);
        return;
    }
    struct new_client *client = xcalloc(1, sizeof *client);
    *client = accepted;
    client->watch = loop_watch_create(client->fd, on_client_readable, client);
    loop_watch_set(client->watch, UV_READABLE);
}

void pmix_host_open(const char *folder)
{
    server.folder = folder;
    server.listener = loopback_listen(&server.port);
    if (server.listener < 0)
        server.listen_error = errno;
    else
        loop_watch_set(loop_watch_create(server.listener, on_listener_readable, NULL), UV_READABLE);
}

int pmix_host_begin_job(struct job *job, struct error *error)
{
    if (server.listen_error) {
        job->spent = true;
        return error_set(error, "the PMIx server can't listen on 127.0.0.1: %s",
                         strerror(server.listen_error));
    }
    server.job = job;
    return 0;
}

void pmix_host_add_variables(const struct job *job, struct env *env)
{
    /* Each version of the client looks for the address under a name of its own. */
    static const char *const address_names[] = {"PMIX_SERVER_URI41", "PMIX_SERVER_URI4",
                                                "PMIX_SERVER_URI3", "PMIX_SERVER_URI2",
                                                "PMIX_SERVER_URI21"};
    char host[HOST_SIZE];
    char *address =
        xasprintf(INSPECTION_SERVER_NAME ".%d;tcp4://127.0.0.1:%u", (int)getpid(), server.port);
    local_host(host);
    env_set(env, "PMIX_NAMESPACE", job->spec->name);
    for (size_t i = 0; i < COUNT_OF(address_names); i++)
        env_set(env, address_names[i], address);
    env_set(env, "PMIX_SECURITY_MODE", "native");
    env_set(env, "PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC");
    env_set(env, "PMIX_GDS_MODULE", "hash");
    env_set(env, "PMIX_SERVER_TMPDIR", server.folder);
    env_set(env, "PMIX_SYSTEM_TMPDIR", server.folder);
    env_set(env, "PMIX_HOSTNAME", host);
    env_set(env, "PMIX_VERSION", pmix_library_built_version());
    free(address);
}

void pmix_host_end_job(void)
{
    server.job = NULL;
    buffer_release(&server.early_events);
}

void pmix_host_stop(void)
{
    if (server.state == SERVER_RUNNING)
        pmix_jobs_remove_own(server.job);
}
