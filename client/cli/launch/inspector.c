/* A PMIx tool finds a server by a file in a folder below $TMPDIR. Ours is in the root step's
 * folder, which is removed even if we are killed. */
#include "client/cli/launch/inspector.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "proto/step/inspection.h"
#include "proto/step/loopback.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/subprocess.h"
#include "proto/wire/local.h"

enum {
    MAX_CLIENTS = 32,
    /* A job that is over by then is too short for any tool, and is spared the work. */
    TOOL_PORT_DELAY_MS = 30,
};

struct client {
    struct inspector *inspector;
    struct link *link; /* NULL while the slot is free */
    pid_t tool_server; /* 0 unless it is one */
    bool has_asked;
};

struct listener {
    int fd;
    uv_poll_t poll;
};

struct inspector {
    struct router *router;
    struct listener local;
    struct listener tools;
    uv_timer_t tool_port_timer;
    struct argv rendezvous_files;
    struct client clients[MAX_CLIENTS];
    bool has_debugger;
};

/* A tool attaches to the ranks one by one, and says itself when it has them all. */
static void resume_if_due(struct inspector *inspector)
{
    for (size_t i = 0; i < MAX_CLIENTS; i++) {
        const struct client *client = &inspector->clients[i];
        if (client->link && client->tool_server && client->has_asked)
            return;
    }
    if (inspector->has_debugger)
        session_resume(inspector->router->session);
}

void inspector_on_attached(struct inspector *inspector)
{
    inspector->has_debugger = true;
    resume_if_due(inspector);
}

static void on_client_end(void *arg)
{
    struct client *client = arg;
    link_close(client->link);
    client->link = NULL;
    if (client->tool_server) {
        kill(client->tool_server, SIGKILL);
        subprocess_wait(client->tool_server);
    }
    resume_if_due(client->inspector);
}

static void answer_client(struct client *client, const Step__Routed *request)
{
    /* One that asks without reading would fill our memory. */
    if (link_is_behind(client->link)) {
        on_client_end(client);
        return;
    }
    struct arena arena = {0};
    Step__Answer answer = router_list_jobs(client->inspector->router, true, &arena);
    Step__Routed reply = step_reply(request, &answer);
    client->has_asked = true;
    link_send(client->link, STEP_MESSAGE(ROUTED, routed, &reply));
    arena_release(&arena);
}

static void on_client_message(void *arg, const struct channel_message *received)
{
    struct client *client = arg;
    struct router *router = client->inspector->router;
    const Step__Message *message = received->message;
    if (message->body_case == STEP__MESSAGE__BODY_NOTICE)
        router_notify(router, message->notice);
    else if (message->body_case != STEP__MESSAGE__BODY_ROUTED)
        on_client_end(client);
    else if (message->routed->body_case == STEP__ROUTED__BODY_RESUME)
        session_resume(router->session);
    else
        answer_client(client, message->routed);
}

static struct client *find_free_client(struct inspector *inspector)
{
    for (size_t i = 0; i < MAX_CLIENTS; i++)
        if (!inspector->clients[i].link)
            return &inspector->clients[i];
    return NULL;
}

/* Takes `fd`. */
static void open_client(struct inspector *inspector, struct client *client, int fd, pid_t server)
{
    static const struct link_handler handler = {on_client_message, on_client_end};
    *client = (struct client){.inspector = inspector, .tool_server = server};
    client->link = link_open(inspector->router->uv, &(struct channel){.fd = fd}, &handler, client);
}

static void on_local_connection(uv_poll_t *poll, int status, int events)
{
    struct inspector *inspector = poll->data;
    struct client *client = find_free_client(inspector);
    int fd = inspection_accept(inspector->local.fd);
    if (fd >= 0 && client)
        open_client(inspector, client, fd, 0);
    else if (fd >= 0)
        close(fd);
}

/* Returns its pid, or -1. */
static pid_t start_tool_server(struct launch_job *job, int tool_fd, unsigned long inode,
                               int launch_fd)
{
    char path[PATH_MAX];
    struct error ignored;
    if (install_path(INSTALL_HELPERS "/rankenv-step", path, &ignored) < 0)
        return -1;
    struct argv argv = {0};
    argv_add_all(&argv,
                 (char *[]){path, INSPECTION_TOOL_FLAG, job->spec.name, job->root.folder, NULL});
    argv_addf(&argv, "%d", (int)getpid());
    argv_addf(&argv, "%lu", inode);
    struct env *env = check_oom(env_copy(head_launcher_env()));
    sigset_t none;
    sigemptyset(&none);
    struct subprocess server = {.path = path,
                                .argv = check_oom(argv.failed ? NULL : argv.words),
                                .envp = check_oom(env_array(env)),
                                .new_session = true,
                                .signal_mask = &none};
    subprocess_redirect(&server, INSPECTION_TOOL_FD, tool_fd);
    subprocess_redirect(&server, INSPECTION_LAUNCH_FD, launch_fd);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        subprocess_redirect(&server, fd, SUBPROCESS_DEV_NULL);
    pid_t pid = subprocess_start(&server, &ignored);
    env_destroy(env);
    argv_release(&argv);
    return pid;
}

static void on_tool_connection(uv_poll_t *poll, int status, int events)
{
    struct inspector *inspector = poll->data;
    struct client *client = find_free_client(inspector);
    unsigned long inode;
    int ends[2];
    int fd = loopback_accept(inspector->tools.fd, &inode);
    if (fd < 0)
        return;
    if (client && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
        pid_t server = start_tool_server(inspector->router->jobs, fd, inode, ends[1]);
        close(ends[1]);
        if (server > 0)
            open_client(inspector, client, ends[0], server);
        else
            close(ends[0]);
    }
    close(fd);
}

static void start_listener(struct inspector *inspector, struct listener *listener, int fd,
                           uv_poll_cb on_connection)
{
    listener->fd = fd;
    if (fd < 0 || uv_poll_init(inspector->router->uv, &listener->poll, fd) < 0)
        return;
    listener->poll.data = inspector;
    uv_poll_start(&listener->poll, UV_READABLE, on_connection);
}

/* It has the server's address, and the oldest version that the server may turn out to be. */
static void write_rendezvous_file(struct inspector *inspector, const char *host, uint16_t port)
{
    int pid = (int)getpid();
    char *path = xasprintf("%s/pmix.%s.tool.%d", inspector->router->jobs->root.folder, host, pid);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0) {
        dprintf(fd, INSPECTION_SERVER_NAME ".%d;tcp4://127.0.0.1:%u\n4.2.0\n%d\n%u:%u\n", pid, port,
                pid, geteuid(), getegid());
        close(fd);
        argv_add(&inspector->rendezvous_files, path);
    }
    free(path);
}

static void open_tool_port(uv_timer_t *timer)
{
    struct inspector *inspector = timer->data;
    uint16_t port = 0;
    start_listener(inspector, &inspector->tools, loopback_listen(&port), on_tool_connection);
    if (!port)
        return;
    /* Versions of libpmix differ in whether the host's name has its domain. */
    char host[HOST_SIZE];
    local_host(host);
    write_rendezvous_file(inspector, host, port);
    if (strchr(host, '.')) {
        *strchr(host, '.') = '\0';
        write_rendezvous_file(inspector, host, port);
    }
}

void inspector_on_started(struct inspector *inspector)
{
    struct router *router = inspector->router;
    if (!router->session->awaits_debugger) {
        uv_timer_start(&inspector->tool_port_timer, open_tool_port, TOOL_PORT_DELAY_MS, 0);
        return;
    }
    open_tool_port(&inspector->tool_port_timer);
    char *line = xasprintf("the ranks wait for a debugger; rankenv status lists their pids, and a "
                           "PMIx tool can connect to pid %d",
                           (int)getpid());
    router_notify(router, line);
    free(line);
}

struct inspector *inspector_create(struct router *router)
{
    struct inspector *inspector = xcalloc(1, sizeof *inspector);
    inspector->router = router;
    inspector->tools.fd = -1;
    uv_timer_init(router->uv, &inspector->tool_port_timer);
    inspector->tool_port_timer.data = inspector;
    start_listener(inspector, &inspector->local, inspection_listen(router->jobs->spec.name),
                   on_local_connection);
    return inspector;
}

/* A tool's server then tells its tool that the job has ended, and ends by itself. */
void inspector_close(struct inspector *inspector)
{
    for (size_t i = 0; i < inspector->rendezvous_files.count; i++)
        unlink(inspector->rendezvous_files.words[i]);
    for (size_t i = 0; i < MAX_CLIENTS; i++)
        link_close(inspector->clients[i].link);
}

void inspector_destroy(struct inspector *inspector)
{
    if (!inspector)
        return;
    if (inspector->local.fd >= 0)
        close(inspector->local.fd);
    if (inspector->tools.fd >= 0)
        close(inspector->tools.fd);
    argv_release(&inspector->rendezvous_files);
    free(inspector);
}
