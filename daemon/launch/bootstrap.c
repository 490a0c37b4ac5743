#include "daemon/launch/bootstrap.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/core/child.h"
#include "daemon/core/node.h"
#include "daemon/core/stream.h"
#include "daemon/launch/membership.h"
#include "daemon/net/credential.h"
#include "daemon/net/keyfile.h"
#include "daemon/net/link.h"
#include "proto/hosts/hosts.h"
#include "proto/step/layout.h"
#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/launch_control.h"

enum {
    KEY_RETRY_MS = 200
};

int access_settle(Wire__Access *access, struct contact *offer, struct error *error)
{
    if (credential_offer(access->auth, offer, error) < 0)
        return -1;
    if (!offer->munge || !*offer->key)
        access->auth = offer->munge ? WIRE__AUTH__AUTH_MUNGE : WIRE__AUTH__AUTH_KEY;
    access->key_fingerprint = offer->munge ? "" : offer->key;
    return 0;
}

/* NFS may hide a new file for a while. */
static int await_key(const char *fingerprint, int64_t timeout_ms, struct error *error)
{
    struct key key;
    int64_t deadline = io_now_ms() + timeout_ms;
    while (keyfile_read_matching(fingerprint, &key, error) < 0) {
        if (errno != ENOENT || io_now_ms() >= deadline)
            return -1;
        io_sleep_ms(KEY_RETRY_MS);
    }
    explicit_bzero(&key, sizeof key);
    return 0;
}

int access_listen(const Wire__Access *access, int64_t timeout_ms, char contact[TICKET_TEXT_SIZE],
                  struct error *error)
{
    Wire__Reach reach = WIRE__REACH__INIT;
    reach.transport = WIRE__TRANSPORT__TRANSPORT_TCP;
    reach.auth = access->auth;
    reach.first_port = access->first_port;
    reach.last_port = access->last_port;
    struct contact own;
    if ((*access->key_fingerprint && await_key(access->key_fingerprint, timeout_ms, error) < 0) ||
        link_listen(&reach, &own, error) < 0)
        return -1;
    contact_format(&own, contact);
    return 0;
}

struct words {
    struct arena *arena;
    struct buffer list;
};

static void add_bytes(struct words *words, const void *data, size_t size)
{
    char *word = check_oom(arena_copy(words->arena, data, size));
    check_oom_status(buffer_append(&words->list, &word, sizeof word));
}

static void add(struct words *words, const char *word)
{
    add_bytes(words, word, strlen(word));
}

static void add_built(struct words *words, struct buffer *word)
{
    check_oom_status(word->failed ? -1 : 0);
    add_bytes(words, buffer_text(word), word->size);
    buffer_release(word);
}

static void add_number(struct words *words, const char *option, size_t number)
{
    struct buffer word = {0};
    buffer_format(&word, "%s=%zu", option, number);
    add_built(words, &word);
}

static char **finish(struct words *words)
{
    check_oom_status(buffer_append(&words->list, &(char *){NULL}, sizeof(char *)));
    char **list = check_oom(arena_alloc(words->arena, words->list.size));
    memcpy(list, words->list.data, words->list.size);
    buffer_release(&words->list);
    return list;
}

static char **remote_command_ssh(const Wire__Bootstrap *bootstrap, size_t which,
                                 struct arena *arena, struct error *error)
{
    char daemon[PATH_MAX];
    if (install_path(INSTALL_DAEMON, daemon, error) < 0)
        return NULL;
    struct words words = {.arena = arena};
    for (const char *at = bootstrap->ssh; *(at += strspn(at, " ")); at += strcspn(at, " "))
        add_bytes(&words, at, strcspn(at, " "));
    /* Another command, such as rsh, may know none of these. There is no terminal to ask on.
     * How long a node may be silent is for the steps to decide. */
    if (words.list.size == 0) {
        const char *const usual[] = {
            "ssh", "-x", "-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=0", "-o"};
        for (size_t i = 0; i < COUNT_OF(usual); i++)
            add(&words, usual[i]);
        add_number(&words, "ConnectTimeout", bootstrap->timeout_ms / 1000 + 1);
    }
    if (bootstrap->n_ssh_ports && bootstrap->ssh_ports[which]) {
        add(&words, "-o");
        add_number(&words, "Port", bootstrap->ssh_ports[which]);
    }
    add(&words, bootstrap->hosts[which]);
    struct buffer command = {0};
    buffer_add_text(&command, "exec ");
    text_shell_quote(&command, daemon);
    buffer_add_text(&command, " --node");
    add_built(&words, &command);
    return finish(&words);
}

static int fold_hosts(char *const *names, size_t count, struct buffer *out, struct error *error)
{
    struct hosts hosts = {0};
    int result = 0;
    for (size_t i = 0; result == 0 && i < count; i++)
        result = hosts_add(&hosts, names[i], 0, error);
    if (result == 0)
        hosts_fold_for_slurm(&hosts, out);
    hosts_release(&hosts);
    return result;
}

static char **remote_command_srun(const Wire__Bootstrap *bootstrap, size_t first,
                                  const Wire__SlurmStep *step, struct arena *arena,
                                  struct error *error)
{
    /* One task on each node, with all that the job has there, beside the user's other steps. One
     * daemon's end must not be the others'. */
    static const char *const fixed[] = {
        "srun",
        "--job-name=rankenv",
        "--overlap",
        "--whole",
        "--ntasks-per-node=1",
        "--mpi=none",
        "--cpu-bind=none",
        "--input=all",
        "--chdir=/",
        "--wait=0",
        "--kill-on-bad-exit=0",
        "--no-kill",
        "--quiet",
    };
    char daemon[PATH_MAX];
    struct buffer list = {0};
    buffer_add_text(&list, "--nodelist=");
    if (install_path(INSTALL_DAEMON, daemon, error) < 0 ||
        fold_hosts(bootstrap->hosts + first, step->hosts, &list, error) < 0) {
        buffer_release(&list);
        return NULL;
    }
    struct words words = {.arena = arena};
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        add(&words, fixed[i]);
    add_built(&words, &list);
    add_number(&words, "--nodes", step->hosts);
    add_number(&words, "--ntasks", step->hosts);
    /* In srun's own environment this variable would count as -c, which overrides --whole. */
    if (bootstrap->cpus_per_task)
        add_number(&words, "--export=ALL,SLURM_CPUS_PER_TASK", bootstrap->cpus_per_task);
    else
        add(&words, "--export=ALL");
    if (*step->gpus_option)
        add(&words, step->gpus_option);
    if (bootstrap->unbinds_gpus)
        add(&words, "--gpu-bind=none");
    add(&words, daemon);
    add(&words, "--node");
    return finish(&words);
}

static char **remote_command_environment(const Wire__Bootstrap *bootstrap, struct arena *arena)
{
    if (bootstrap->n_environment == 0)
        return environ;
    struct words words = {.arena = arena};
    for (size_t i = 0; i < bootstrap->n_environment; i++)
        add_bytes(&words, bootstrap->environment[i].data, bootstrap->environment[i].len);
    return finish(&words);
}

enum {
    /* For srun to end its step in good order once its tasks' input has ended. */
    SRUN_PARTING_MS = 3000,
    /* ssh misses a signal that comes just before it polls, so it gets more. */
    SSH_PARTING_MS = 200,
};

/* One ssh or srun. It and its boot last until it has been reaped. */
struct remote_command {
    LIST_ENTRY(remote_command) siblings;
    struct bootstrap *bootstrap;
    struct child *child;
    struct bufferevent *talk;
    struct event *errors;
    struct event *parting;
    bool is_srun;
    bool may_stay;
    char host[HOSTS_MAX_NAME_LENGTH + 1]; /* whom its failure is reported for */
    struct buffer complaints;
};

struct bootstrap {
    struct bufferevent *up; /* NULL once it has been told to end */
    LIST_HEAD(, remote_command) starters;
    void (*ended)(void *arg);
    void *arg;
};

static size_t staying_sruns;

bool bootstrap_holds_slurm_step(void)
{
    return staying_sruns > 0;
}

static void free_if_ended(struct bootstrap *bootstrap)
{
    if (bootstrap->up || !LIST_EMPTY(&bootstrap->starters))
        return;
    if (bootstrap->ended)
        bootstrap->ended(bootstrap->arg);
    free(bootstrap);
}

void bootstrap_send_report(struct bufferevent *up, const struct bootstrap_report *report)
{
    struct buffer line = {0};
    check_oom_status(bootstrap_report_format(report, &line));
    bufferevent_write(up, line.data, line.size);
    buffer_release(&line);
}

static void pass_reports(struct bufferevent *talk, void *arg)
{
    const struct remote_command *remote_command = arg;
    struct evbuffer *input = bufferevent_get_input(talk);
    for (char *line; (line = evbuffer_readln(input, NULL, EVBUFFER_EOL_CRLF)); free(line)) {
        struct bootstrap_report report;
        if (remote_command->bootstrap->up && bootstrap_report_parse(line, &report))
            bootstrap_send_report(remote_command->bootstrap->up, &report);
    }
    if (evbuffer_get_length(input) > BOOTSTRAP_REPORT_MAX_LENGTH)
        evbuffer_drain(input, evbuffer_get_length(input) - BOOTSTRAP_REPORT_MAX_LENGTH);
}

static void read_complaints(evutil_socket_t fd, short what, void *arg)
{
    struct remote_command *remote_command = arg;
    char chunk[BOOTSTRAP_REPORT_MAX_LENGTH];
    ssize_t got = read(fd, chunk, sizeof chunk);
    if (got > 0)
        buffer_append(&remote_command->complaints, chunk, (size_t)got);
    else if (got == 0)
        event_del(remote_command->errors);
    if (remote_command->complaints.size > sizeof chunk)
        buffer_consume(&remote_command->complaints, remote_command->complaints.size - sizeof chunk);
}

/* srun's first error gives the cause; ssh's comes last, after any banner. */
static const char *complaint(struct remote_command *remote_command)
{
    const char *chosen = "";
    char *rest = remote_command->complaints.data;
    for (char *line; (line = strsep(&rest, "\r\n"));)
        if (*line && !(remote_command->is_srun && strstr(chosen, "error")))
            chosen = line;
    return chosen;
}

static void report_end(struct remote_command *remote_command, int status)
{
    struct error cause;
    read_complaints(event_get_fd(remote_command->errors), EV_READ, remote_command);
    const char *said = complaint(remote_command);
    bool is_missing = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND;
    if (!*said)
        error_set(&cause, "%s ended without a word", remote_command->is_srun ? "srun" : "ssh");
    else
        error_set(&cause, "%.600s%s", said,
                  is_missing ? "; install rankenv at the same path on every node" : "");
    bootstrap_send_report(remote_command->bootstrap->up,
                          &(struct bootstrap_report){remote_command->host, true, cause.text});
}

static void on_ended(void *arg, int status)
{
    struct remote_command *remote_command = arg;
    if (remote_command->bootstrap->up) {
        /* A daemon's own report of its failure says more than ours. */
        struct evbuffer *input = bufferevent_get_input(remote_command->talk);
        evbuffer_unfreeze(input, 0);
        evbuffer_read(input, bufferevent_getfd(remote_command->talk), -1);
        pass_reports(remote_command->talk, remote_command);
        report_end(remote_command, status);
    }
    LIST_REMOVE(remote_command, siblings);
    free_if_ended(remote_command->bootstrap);
    if (remote_command->may_stay && --staying_sruns == 0)
        membership_lose_slurm_step();
    int errors = event_get_fd(remote_command->errors);
    event_free(remote_command->errors);
    close(errors);
    event_free(remote_command->parting);
    bufferevent_free(remote_command->talk);
    buffer_release(&remote_command->complaints);
    free(remote_command);
    node_release();
}

/* An srun whose daemons have been mustered is their step, and runs until they are dismissed. */
static void on_parting(evutil_socket_t unused, short what, void *arg)
{
    struct remote_command *remote_command = arg;
    if (!(remote_command->may_stay && membership_is_up()))
        child_signal(remote_command->child, SIGTERM);
    timer_start(remote_command->parting,
                remote_command->is_srun ? SRUN_PARTING_MS : SSH_PARTING_MS);
}

static struct remote_command *spawn(struct bootstrap *bootstrap, char **argv, char **envp,
                                    struct error *error)
{
    int talk[2] = {-1, -1};
    int errors[2] = {-1, -1};
    pid_t pid =
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, talk) < 0 || pipe2(errors, O_CLOEXEC) < 0
            ? error_set(error, "can't run %s: %s", argv[0], strerror(errno))
            : child_spawn(argv, envp, talk[1], errors[1], error);
    for (int end = pid < 0 ? 0 : 1; end < 2; end++) {
        if (talk[end] >= 0)
            close(talk[end]);
        if (errors[end] >= 0)
            close(errors[end]);
    }
    if (pid < 0)
        return NULL;

    struct remote_command *remote_command = xcalloc(1, sizeof *remote_command);
    remote_command->bootstrap = bootstrap;
    remote_command->child = child_adopt(pid, on_ended, remote_command);
    remote_command->parting = timer_new(on_parting, remote_command);
    evutil_make_socket_nonblocking(talk[0]);
    evutil_make_socket_nonblocking(errors[0]);
    remote_command->talk =
        check_oom(bufferevent_socket_new(node.base, talk[0], BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(remote_command->talk, pass_reports, NULL, NULL, remote_command);
    bufferevent_enable(remote_command->talk, EV_READ | EV_WRITE);
    remote_command->errors = check_oom(
        event_new(node.base, errors[0], EV_READ | EV_PERSIST, read_complaints, remote_command));
    event_add(remote_command->errors, NULL);
    LIST_INSERT_HEAD(&bootstrap->starters, remote_command, siblings);
    node_hold();
    return remote_command;
}

/* `first` and `count` are the hosts that this one command is answerable for. `step` is NULL
 * for ssh. */
static void start(struct bootstrap *bootstrap, const Wire__Bootstrap *order, size_t first,
                  size_t count, const Wire__SlurmStep *step)
{
    struct arena arena = {0};
    struct error error;
    char *host = order->hosts[first];
    char **argv = step ? remote_command_srun(order, first, step, &arena, &error)
                       : remote_command_ssh(order, first, &arena, &error);
    struct remote_command *remote_command =
        argv ? spawn(bootstrap, argv, remote_command_environment(order, &arena), &error) : NULL;
    arena_release(&arena);
    if (!remote_command) {
        bootstrap_send_report(bootstrap->up, &(struct bootstrap_report){host, true, error.text});
        return;
    }
    remote_command->is_srun = order->by_srun;
    remote_command->may_stay = order->by_srun && order->may_stay;
    staying_sruns += remote_command->may_stay;
    text_copy(remote_command->host, sizeof remote_command->host, order->by_srun ? "-" : host);

    Wire__Bootstrap part = *order;
    part.self = order->by_srun ? "" : host;
    part.hosts += first + 1;
    part.n_hosts = order->by_srun ? 0 : count - 1;
    if (order->n_ssh_ports) {
        part.ssh_ports += first + 1;
        part.n_ssh_ports = part.n_hosts;
    }
    part.n_environment = part.n_steps = 0;
    stream_send(remote_command->talk, LAUNCH_MESSAGE(BOOTSTRAP, bootstrap, &part), NULL);
}

static const char *find_fault(const Wire__Bootstrap *order)
{
    for (size_t i = 0; i < order->n_hosts; i++)
        if (!hosts_name_is_valid(order->hosts[i]))
            return "a host's name is not valid";
    uint64_t in_steps = 0;
    for (size_t i = 0; i < order->n_steps; i++)
        in_steps += order->steps[i]->hosts ? order->steps[i]->hosts : UINT32_MAX;
    if (order->by_srun && in_steps != order->n_hosts)
        return "the job steps don't fit the hosts";
    if (order->n_ssh_ports && order->n_ssh_ports != order->n_hosts)
        return "the hosts' ports are not valid";
    return order->fanout < 1 || order->fanout > STEP_MAX_FANOUT ? "the fan-out is not valid" : NULL;
}

struct bootstrap *bootstrap_start(const Wire__Bootstrap *order, struct bufferevent *up)
{
    struct bootstrap *bootstrap = xcalloc(1, sizeof *bootstrap);
    bootstrap->up = up;
    const char *fault = find_fault(order);
    struct subtree tree = {.count = (uint32_t)order->n_hosts + 1};
    if (fault) {
        bootstrap_send_report(up, &(struct bootstrap_report){"-", true, fault});
    } else if (order->by_srun) {
        for (size_t i = 0, first = 0; i < order->n_steps; first += order->steps[i++]->hosts)
            start(bootstrap, order, first, order->steps[i]->hosts, order->steps[i]);
    } else {
        for (uint32_t i = 0; i < subtree_children(tree, order->fanout); i++) {
            struct subtree part = subtree_child(tree, order->fanout, i);
            start(bootstrap, order, part.first - 1, part.count, NULL);
        }
    }
    return bootstrap;
}

void bootstrap_end(struct bootstrap *bootstrap, void (*ended)(void *arg), void *arg)
{
    if (!bootstrap)
        bootstrap = xcalloc(1, sizeof *bootstrap);
    bootstrap->up = NULL;
    bootstrap->ended = ended;
    bootstrap->arg = arg;
    struct remote_command *remote_command;
    LIST_FOREACH(remote_command, &bootstrap->starters, siblings)
    {
        shutdown(bufferevent_getfd(remote_command->talk), SHUT_WR);
        /* Ending ssh ends the remote input too, and doesn't wait for a host that is cut off. */
        if (remote_command->is_srun)
            timer_start(remote_command->parting, SRUN_PARTING_MS);
        else
            on_parting(-1, 0, remote_command);
    }
    free_if_ended(bootstrap);
}
