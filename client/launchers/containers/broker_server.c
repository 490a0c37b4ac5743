/* A broker answers one request at a time, and holds nothing between them. Its socket is bound
 * before anyone learns the name, so nobody else can have taken that. */
#include "client/launchers/containers/broker_server.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>

#include "client/launchers/containers/reapply.h"
#include "client/launchers/hooks.h"
#include "client/rpc/broker.h"
#include "client/rpc/connect.h"
#include "client/rpc/maps.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/program.h"

enum {
    LISTENER_FD = 3,
    OWNER_CHECK_MS = 1000,
    CLIENT_TIMEOUT_SECONDS = 10,
};

struct broker {
    const char *name;
    const struct env *outside;
};

/* Each of these gets the words after the verb, and sets `error` unless it returns BROKER_DONE. */

static enum broker_status serve_connect(const struct broker *broker, const char *scope,
                                        struct broker_message *reply, struct error *error)
{
    struct ticket ticket = {.scope = strtoull(scope, NULL, 10)};
    ticket.origin.site = ticket.scope == 0;
    struct daemon daemon = daemon_for_ticket(&ticket, broker->outside);
    if (daemon_open(&daemon, error) < 0)
        return BROKER_FAILED;
    reply->fd = daemon.fd;
    return BROKER_DONE;
}

static enum broker_status serve_place(const char *scope, struct broker_message *reply,
                                      struct error *error)
{
    reply->fd = connect_starting(DAEMON_PLACE, strtoull(scope, NULL, 10), error);
    return reply->fd < 0 ? BROKER_FAILED : BROKER_DONE;
}

static enum broker_status serve_cancel(const struct broker *broker, const char *launcher,
                                       const char *launch, const char *notice, struct error *error)
{
    if (launcher_cancel(launcher_named(launcher), launch, notice, broker->outside,
                        LAUNCHER_MESSAGE_GRACE_MS, error) < 0)
        return BROKER_FAILED;
    return BROKER_DONE;
}

/* The rank has sent its receipt outside, so the publisher must hear that it won't start after all.
 */
static enum broker_status refuse_rank(const struct broker *broker, struct injection *rank,
                                      struct error *error)
{
    struct error ignored;
    char who[2 * HOST_SIZE];
    error_prefix(error, "in the container, ");
    if (!rank->facts.launcher)
        return BROKER_FAILED;
    if (inject_refuse(rank, error))
        return BROKER_REPORTED;
    inject_describe_rank(rank->host, rank->facts.rank, who, sizeof who);
    error_prefix(error, "%s: ", who);
    if (rank->facts.size > 1)
        serve_cancel(broker, rank->facts.launcher, rank->launch, "", &ignored);
    return BROKER_FAILED;
}

static enum broker_status serve_apply(const struct broker *broker, char *const *variables,
                                      struct broker_message *reply, struct error *error)
{
    struct hook hook;
    struct reapplication maps = {0};
    struct env *inside = check_oom(env_create(variables));
    struct env *env = NULL;
    enum broker_status status = BROKER_DONE;
    const char *ticket = env_get(broker->outside, TICKET_VARIABLE);

    if (hook_init(&hook, ticket, broker->outside, error) == 0 &&
        reapply_load(&maps, broker->outside, error) == 0)
        env = reapply_maps(&maps, inside, broker->name, error);
    if (env && maps.rank.snapshot) {
        /* The rank has its map, so a record that misses it is no reason to refuse it. */
        maps.rank.snapshot->in_container = true;
        inject_confirm(&maps.rank, &(struct error){0});
    }
    if (env) {
        env_set(env, TICKET_VARIABLE, ticket);
        env_set(env, BROKER_VARIABLE, broker->name);
        argv_add(&reply->words, hook.helper);
        argv_add_all(&reply->words, check_oom(env_array(env)));
    } else {
        status = refuse_rank(broker, &maps.rank, error);
    }
    env_destroy(env);
    reapply_release(&maps);
    env_destroy(inside);
    return status;
}

static enum broker_status serve_request(const struct broker *broker, const struct argv *request,
                                        struct broker_message *reply, struct error *error)
{
    char *const *words = request->words;
    const char *verb = request->count ? words[0] : "";
    if (strcmp(verb, BROKER_CONNECT) == 0 && request->count == 2)
        return serve_connect(broker, words[1], reply, error);
    if (strcmp(verb, BROKER_PLACE) == 0 && request->count == 2)
        return serve_place(words[1], reply, error);
    if (strcmp(verb, BROKER_CANCEL) == 0 && request->count == 4)
        return serve_cancel(broker, words[1], words[2], words[3], error);
    if (strcmp(verb, BROKER_APPLY) == 0)
        return serve_apply(broker, words + 1, reply, error);
    error_set(error, "the rankenv in this container is not the one outside; use one version");
    return BROKER_FAILED;
}

static void serve_client(const struct broker *broker, int client)
{
    struct error error;
    struct argv request = {0};
    struct broker_message reply = {.fd = -1};
    struct timeval timeout = {.tv_sec = CLIENT_TIMEOUT_SECONDS};
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (broker_peer_is_own(client) && broker_read_words(client, &request) == 0) {
        unsigned char status = (unsigned char)serve_request(broker, &request, &reply, &error);
        if (status != BROKER_DONE)
            argv_add(&reply.words, error.text);
        if (io_send_with_descriptor(client, &status, 1, reply.fd) == 1)
            broker_write_words(client, &reply.words);
    }
    if (reply.fd >= 0)
        close(reply.fd);
    argv_release(&reply.words);
    argv_release(&request);
}

static bool is_alive(const struct process *owner)
{
    struct process now;
    return process_read(owner->pid, &now) && now.start_ticks == owner->start_ticks;
}

/* A launcher waits for its rank's pipes to close, so none of the rank's descriptors is kept. */
static _Noreturn void run_broker(const struct broker *broker, int listener,
                                 const struct process *owner)
{
    prctl(PR_SET_NAME, "rankenv-broker");
    signal(SIGPIPE, SIG_IGN);
    if (listener != LISTENER_FD)
        dup3(listener, LISTENER_FD, O_CLOEXEC);
    process_close_from(LISTENER_FD + 1);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        close(fd);
        open("/dev/null", O_RDWR);
    }
    while (is_alive(owner)) {
        if (poll(&(struct pollfd){.fd = LISTENER_FD, .events = POLLIN}, 1, OWNER_CHECK_MS) <= 0)
            continue;
        int client = accept4(LISTENER_FD, NULL, NULL, SOCK_CLOEXEC);
        if (client < 0)
            continue;
        serve_client(broker, client);
        close(client);
    }
    _exit(0);
}

int broker_start(const struct env *outside, pid_t owner, char name[BROKER_NAME_SIZE],
                 struct error *error)
{
    struct process process;
    if (!process_read(owner, &process))
        return error_set(error, "can't read /proc/%d; is /proc mounted?", (int)owner);
    if (ticket_new_id(name, error) < 0)
        return -1;
    struct local_address local = broker_address(name);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return error_set(error, "can't make a socket for the container: %m");
    int side = -1;
    if (bind(listener, (struct sockaddr *)&local.address, local.size) == 0 &&
        listen(listener, SOMAXCONN) == 0)
        side = process_fork_detached();
    if (side == 0)
        run_broker(&(struct broker){name, outside}, listener, &process);
    if (side < 0)
        error_set(error, "can't start a broker for the container: %m");
    close(listener);
    return side < 0 ? -1 : 0;
}
