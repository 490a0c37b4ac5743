/* Each ssh, srun or task command, which we call a remote command, starts "rankenvd --node" by the
 * path that it has here. Its standard input and output are the control socket, and all else travels
 * on that. The end of its stderr is kept, to say why it failed. */
#include "daemon/launch/bootstrap.h"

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
#include "daemon/net/credential.h"
#include "daemon/net/keyfile.h"
#include "daemon/net/link.h"
#include "daemon/net/tls.h"
#include "proto/hosts/hosts.h"
#include "proto/step/layout.h"
#include "proto/util/argv.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/launch_control.h"

/* Stands for the host in a report that is about no one host. */
#define NO_HOST "-"

enum {
    /* For a scheduler to end its step in good order once its tasks' input has ended. */
    JOB_STEP_GRACE_MS = 3000,
    /* ssh misses a signal that comes just before it polls, so the signal is repeated. */
    SSH_SIGNAL_INTERVAL_MS = 200,
    MAX_STDERR_BYTES = BOOTSTRAP_REPORT_MAX_LENGTH,
};

/* It lasts until its process has been reaped, and so does its bootstrap. */
struct remote_command {
    LIST_ENTRY(remote_command) siblings;
    struct bootstrap *bootstrap;
    struct child *child;
    struct bufferevent *control_socket;
    struct event *stderr_readable;
    struct evbuffer *stderr_lines; /* not yet searched for reports */
    struct buffer stderr_tail;
    struct event *kill_timer;
    char name[32]; /* of its program */
    bool is_srun;
    bool is_job_step; /* it is no ssh, and the daemons end with it */
    bool is_job_step_of_up;
    char host[HOSTS_MAX_NAME_LENGTH + 1]; /* for which its failure is reported */
};

struct bootstrap {
    struct bufferevent *parent; /* NULL after bootstrap_end */
    LIST_HEAD(, remote_command) commands;
    void (*on_end)(void *arg);
    void *arg;
};

/* The job steps of `rankenv up`, in all bootstraps. */
static struct {
    size_t count;
    void (*on_last_end)(void); /* NULL unless they are to be kept */
} job_steps;

void bootstrap_keep_job_steps(void (*on_last_end)(void))
{
    job_steps.on_last_end = on_last_end;
}

bool bootstrap_has_job_steps(void)
{
    return job_steps.count > 0;
}

/* Authentication */

/* Turns the user's wish into what every node is to use. The fingerprint points into `offer`. */
static int choose_auth(Wire__Access *access, struct contact *offer, struct error *error)
{
    if (credential_offer(access->auth, offer, error) < 0)
        return -1;
    if (!offer->munge)
        access->auth = WIRE__AUTH__AUTH_KEY;
    else if (!*offer->key)
        access->auth = WIRE__AUTH__AUTH_MUNGE;
    access->key_fingerprint = offer->munge ? "" : offer->key;
    return 0;
}

int bootstrap_listen(const Wire__Access *access, char contact[TICKET_TEXT_SIZE],
                     struct error *error)
{
    /* link_listen would create a key of its own where the head's is missing. */
    if (*access->key_fingerprint) {
        struct key key;
        if (keyfile_get_matching(access->key_fingerprint, &key, error) < 0)
            return -1;
        explicit_bzero(&key, sizeof key);
    }
    Wire__Reach reach = WIRE__REACH__INIT;
    reach.transport = WIRE__TRANSPORT__TRANSPORT_TCP;
    reach.auth = access->auth;
    reach.first_port = access->first_port;
    reach.last_port = access->last_port;
    struct contact own;
    if (link_listen(&reach, &own, error) < 0)
        return -1;
    contact_format(&own, contact);
    return 0;
}

/* Command lines */

static void add_words(struct argv *argv, const char *text)
{
    text += strspn(text, " ");
    while (*text) {
        size_t length = strcspn(text, " ");
        argv_addf(argv, "%.*s", (int)length, text);
        text += length;
        text += strspn(text, " ");
    }
}

static void compose_ssh(const Wire__Bootstrap *order, size_t host_index, const char *daemon,
                        struct argv *argv)
{
    add_words(argv, order->ssh);
    /* These are only for the default command, since another, such as rsh, may know none of them.
     * There is no terminal to ask on. How long a node may be silent is for the steps to decide. */
    if (argv->count == 0) {
        add_words(argv, "ssh -x -T -o BatchMode=yes -o ServerAliveInterval=0 -o");
        argv_addf(argv, "ConnectTimeout=%u", order->timeout_ms / 1000 + 1);
    }
    if (order->n_ssh_ports && order->ssh_ports[host_index]) {
        argv_add(argv, "-o");
        argv_addf(argv, "Port=%u", order->ssh_ports[host_index]);
    }
    argv_add(argv, order->hosts[host_index]);

    struct buffer command = {0};
    buffer_add_text(&command, "exec ");
    text_shell_quote(&command, daemon);
    buffer_add_text(&command, " --node");
    argv_add_buffer(argv, &command);
}

static void compose_task(const Wire__TaskCommand *task, const char *daemon, struct argv *argv)
{
    for (size_t i = 0; i < task->n_words; i++)
        argv_add(argv, task->words[i]);
    argv_add(argv, daemon);
    argv_add(argv, "--node");
}

static int add_node_list(struct argv *argv, char *const *names, size_t count, struct error *error)
{
    struct hosts hosts = {0};
    for (size_t i = 0; i < count; i++) {
        if (hosts_add(&hosts, names[i], 0, error) < 0) {
            hosts_release(&hosts);
            return -1;
        }
    }
    struct buffer option = {0};
    buffer_add_text(&option, "--nodelist=");
    hosts_fold_for_slurm(&hosts, &option);
    argv_add_buffer(argv, &option);
    hosts_release(&hosts);
    return 0;
}

static int compose_srun(const Wire__Bootstrap *order, size_t first_host,
                        const Wire__SlurmStep *step, const char *daemon, struct argv *argv,
                        struct error *error)
{
    /* One task on each node, with all that the job has there, beside the user's other steps. */
    add_words(argv, "srun --job-name=rankenv --overlap --whole --ntasks-per-node=1");
    add_words(argv, "--mpi=none --cpu-bind=none --input=all --chdir=/");
    /* The end of one daemon must not end the others. */
    add_words(argv, "--wait=0 --kill-on-bad-exit=0 --no-kill --quiet");
    if (add_node_list(argv, order->hosts + first_host, step->hosts, error) < 0)
        return -1;
    argv_addf(argv, "--nodes=%u", step->hosts);
    argv_addf(argv, "--ntasks=%u", step->hosts);
    /* In srun's own environment this variable would count as -c, which overrides --whole. */
    if (order->cpus_per_task)
        argv_addf(argv, "--export=ALL,SLURM_CPUS_PER_TASK=%u", order->cpus_per_task);
    else
        argv_add(argv, "--export=ALL");
    if (*step->gpus_option)
        argv_add(argv, step->gpus_option);
    if (order->unbinds_gpus)
        argv_add(argv, "--gpu-bind=none");
    argv_add(argv, daemon);
    argv_add(argv, "--node");
    return 0;
}

/* Leaves `envp` empty if the order has no environment. */
static void compose_environment(const Wire__Bootstrap *order, struct argv *envp)
{
    for (size_t i = 0; i < order->n_environment; i++) {
        struct buffer variable = {0};
        buffer_append(&variable, order->environment[i].data, order->environment[i].len);
        argv_add_buffer(envp, &variable);
    }
}

/* Reports */

void bootstrap_send_report(struct bufferevent *parent, const struct bootstrap_report *report)
{
    struct buffer line = {0};
    check_oom_status(bootstrap_report_format(report, &line));
    bufferevent_write(parent, line.data, line.size);
    buffer_release(&line);
}

static void report_failure(const struct bootstrap *bootstrap, const char *host,
                           const struct error *error)
{
    struct bootstrap_report report = {.host = host, .failed = true, .text = error->text};
    bootstrap_send_report(bootstrap->parent, &report);
}

/* Other lines, such as those of a login script, are dropped. */
static void forward_report_lines(const struct remote_command *command, struct evbuffer *input)
{
    struct bufferevent *parent = command->bootstrap->parent;
    char *line;
    while ((line = evbuffer_readln(input, NULL, EVBUFFER_EOL_CRLF))) {
        struct bootstrap_report report;
        if (parent && bootstrap_report_parse(line, &report))
            bootstrap_send_report(parent, &report);
        free(line);
    }
    size_t unread = evbuffer_get_length(input);
    if (unread > BOOTSTRAP_REPORT_MAX_LENGTH)
        evbuffer_drain(input, unread - BOOTSTRAP_REPORT_MAX_LENGTH);
}

static void forward_reports(struct bufferevent *control_socket, void *command)
{
    forward_report_lines(command, bufferevent_get_input(control_socket));
}

/* Reports may come this way too, from a command that holds its standard output back. */
static void read_stderr(evutil_socket_t fd, short what, void *arg)
{
    struct remote_command *command = arg;
    char chunk[MAX_STDERR_BYTES];
    ssize_t got = read(fd, chunk, sizeof chunk);
    if (got == 0)
        event_del(command->stderr_readable);
    if (got <= 0)
        return;
    check_oom_status(evbuffer_add(command->stderr_lines, chunk, (size_t)got));
    forward_report_lines(command, command->stderr_lines);
    buffer_append(&command->stderr_tail, chunk, (size_t)got);
    if (command->stderr_tail.size > MAX_STDERR_BYTES)
        buffer_consume(&command->stderr_tail, command->stderr_tail.size - MAX_STDERR_BYTES);
}

/* Returns the line of stderr that gives the cause, or "". For srun that is its first error. Else
 * it is the last line, which follows any banner. The buffer is cut up. */
static const char *find_cause_line(struct remote_command *command)
{
    const char *chosen = "";
    char *rest = command->stderr_tail.data;
    while (rest) {
        const char *line = strsep(&rest, "\r\n");
        if (command->is_srun && strstr(line, "error"))
            return line;
        if (*line)
            chosen = line;
    }
    return chosen;
}

static void report_command_end(struct remote_command *command, int status)
{
    /* A daemon's own report of its failure says more than ours, so it goes first. */
    struct evbuffer *input = bufferevent_get_input(command->control_socket);
    evbuffer_unfreeze(input, 0);
    evbuffer_read(input, bufferevent_getfd(command->control_socket), -1);
    forward_reports(command->control_socket, command);

    struct error error;
    read_stderr(event_get_fd(command->stderr_readable), EV_READ, command);
    const char *cause = find_cause_line(command);
    if (*cause) {
        error_set(&error, "%.600s", cause);
        if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND)
            error_set_hint(&error, "install rankenv at the same path on every node");
    } else {
        error_set(&error, "%s ended without a word", command->name);
    }
    report_failure(command->bootstrap, command->host, &error);
}

/* Remote commands */

static void free_bootstrap_if_ended(struct bootstrap *bootstrap)
{
    if (bootstrap->parent || !LIST_EMPTY(&bootstrap->commands))
        return;
    if (bootstrap->on_end)
        bootstrap->on_end(bootstrap->arg);
    free(bootstrap);
}

static void on_command_end(void *arg, int status)
{
    struct remote_command *command = arg;
    if (command->bootstrap->parent)
        report_command_end(command, status);
    LIST_REMOVE(command, siblings);
    free_bootstrap_if_ended(command->bootstrap);
    if (command->is_job_step_of_up) {
        job_steps.count--;
        if (job_steps.count == 0 && job_steps.on_last_end)
            job_steps.on_last_end();
    }

    int stderr_fd = event_get_fd(command->stderr_readable);
    event_free(command->stderr_readable);
    close(stderr_fd);
    event_free(command->kill_timer);
    bufferevent_free(command->control_socket);
    evbuffer_free(command->stderr_lines);
    buffer_release(&command->stderr_tail);
    free(command);
    node_release();
}

/* Goes on until the command has ended. A job step that is being kept is spared meanwhile. */
static void terminate_command(evutil_socket_t unused, short what, void *arg)
{
    struct remote_command *command = arg;
    bool is_kept = command->is_job_step_of_up && job_steps.on_last_end;
    if (!is_kept)
        child_signal(command->child, SIGTERM);
    timer_start(command->kill_timer,
                command->is_job_step ? JOB_STEP_GRACE_MS : SSH_SIGNAL_INTERVAL_MS);
}

/* Takes both descriptors. */
static struct remote_command *adopt_command(struct bootstrap *bootstrap, pid_t pid, int control_fd,
                                            int stderr_fd)
{
    struct remote_command *command = xcalloc(1, sizeof *command);
    command->bootstrap = bootstrap;
    command->child = child_adopt(pid, on_command_end, command);
    command->kill_timer = timer_new(terminate_command, command);

    evutil_make_socket_nonblocking(control_fd);
    command->control_socket =
        check_oom(bufferevent_socket_new(node.base, control_fd, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(command->control_socket, forward_reports, NULL, NULL, command);
    bufferevent_enable(command->control_socket, EV_READ | EV_WRITE);

    evutil_make_socket_nonblocking(stderr_fd);
    command->stderr_lines = check_oom(evbuffer_new());
    command->stderr_readable =
        check_oom(event_new(node.base, stderr_fd, EV_READ | EV_PERSIST, read_stderr, command));
    event_add(command->stderr_readable, NULL);

    LIST_INSERT_HEAD(&bootstrap->commands, command, siblings);
    node_hold();
    return command;
}

static void close_pair(const int ends[2])
{
    for (size_t i = 0; i < 2; i++)
        if (ends[i] >= 0)
            close(ends[i]);
}

static struct remote_command *spawn_command(struct bootstrap *bootstrap, char **argv, char **envp,
                                            struct error *error)
{
    struct remote_command *command = NULL;
    int control[2] = {-1, -1};
    int errors[2] = {-1, -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control) < 0 ||
        pipe2(errors, O_CLOEXEC) < 0) {
        error_set(error, "can't run %s: %m", argv[0]);
        goto out;
    }
    pid_t pid = child_spawn(argv, envp, control[1], errors[1], error);
    if (pid < 0)
        goto out;
    command = adopt_command(bootstrap, pid, control[0], errors[0]);
    text_copy(command->name, sizeof command->name, text_basename(argv[0]));
    control[0] = -1;
    errors[0] = -1;
out:
    close_pair(control);
    close_pair(errors);
    return command;
}

/* Runs srun for the step's hosts, which start at `first_host`. If `step` is NULL, it starts that
 * one host's daemon. Returns NULL after it has reported a failure. */
static struct remote_command *start_command(struct bootstrap *bootstrap,
                                            const Wire__Bootstrap *order, size_t first_host,
                                            const Wire__SlurmStep *step)
{
    struct remote_command *command = NULL;
    struct argv argv = {0};
    struct argv envp = {0};
    struct error error;
    char daemon[PATH_MAX];
    if (install_path(INSTALL_DAEMON, daemon, &error) < 0)
        goto out;
    if (!step && order->n_tasks)
        compose_task(order->tasks[first_host], daemon, &argv);
    else if (!step)
        compose_ssh(order, first_host, daemon, &argv);
    else if (compose_srun(order, first_host, step, daemon, &argv, &error) < 0)
        goto out;
    compose_environment(order, &envp);
    check_oom_status(argv.failed || envp.failed ? -1 : 0);
    command = spawn_command(bootstrap, argv.words, envp.count ? envp.words : environ, &error);
out:
    if (!command)
        report_failure(bootstrap, order->hosts[first_host], &error);
    argv_release(&argv);
    argv_release(&envp);
    return command;
}

/* Has the new daemon call itself `self`, and start `count` of the order's hosts from `first`. */
static void send_order(const struct remote_command *command, const Wire__Bootstrap *order,
                       char *self, size_t first, size_t count)
{
    Wire__Bootstrap part = *order;
    part.self = self;
    part.hosts += first;
    part.n_hosts = count;
    if (order->n_ssh_ports) {
        part.ssh_ports += first;
        part.n_ssh_ports = count;
    }
    if (order->n_tasks) {
        part.tasks += first;
        part.n_tasks = count;
    }
    part.n_environment = 0;
    part.n_steps = 0;
    stream_send(command->control_socket, LAUNCH_MESSAGE(BOOTSTRAP, bootstrap, &part), NULL);
}

static void mark_job_step(struct remote_command *command, const Wire__Bootstrap *order)
{
    command->is_job_step = true;
    command->is_job_step_of_up = order->may_stay;
    if (order->may_stay)
        job_steps.count++;
}

static void start_by_srun(struct bootstrap *bootstrap, const Wire__Bootstrap *order)
{
    size_t first_host = 0;
    for (size_t i = 0; i < order->n_steps; i++) {
        const Wire__SlurmStep *step = order->steps[i];
        struct remote_command *command = start_command(bootstrap, order, first_host, step);
        first_host += step->hosts;
        if (!command)
            continue;
        command->is_srun = true;
        mark_job_step(command, order);
        text_copy(command->host, sizeof command->host, NO_HOST);
        /* srun gives each task the same input. Slurm names the daemons, and they start none. */
        send_order(command, order, "", 0, 0);
    }
}

static void start_as_tree(struct bootstrap *bootstrap, const Wire__Bootstrap *order)
{
    /* This daemon is node 0 of the tree, and the hosts follow it. */
    struct subtree tree = {.count = (uint32_t)order->n_hosts + 1};
    for (uint32_t i = 0; i < subtree_children(tree, order->fanout); i++) {
        struct subtree branch = subtree_child(tree, order->fanout, i);
        size_t host_index = branch.first - 1;
        struct remote_command *command = start_command(bootstrap, order, host_index, NULL);
        if (!command)
            continue;
        if (order->n_tasks)
            mark_job_step(command, order);
        text_copy(command->host, sizeof command->host, order->hosts[host_index]);
        send_order(command, order, order->hosts[host_index], host_index + 1, branch.count - 1);
    }
}

/* Orders */

static bool steps_fit_hosts(const Wire__Bootstrap *order)
{
    uint64_t total = 0;
    for (size_t i = 0; i < order->n_steps; i++) {
        if (order->steps[i]->hosts == 0)
            return false;
        total += order->steps[i]->hosts;
    }
    return total == order->n_hosts;
}

static int validate_order(const Wire__Bootstrap *order, struct error *error)
{
    for (size_t i = 0; i < order->n_hosts; i++)
        if (!hosts_name_is_valid(order->hosts[i]))
            return error_set(error, "a host's name is not valid");
    if (order->by_srun && !steps_fit_hosts(order))
        return error_set(error, "the job steps don't fit the hosts");
    if (order->n_ssh_ports && order->n_ssh_ports != order->n_hosts)
        return error_set(error, "the hosts' ports are not valid");
    if (order->n_tasks && order->n_tasks != order->n_hosts)
        return error_set(error, "the task commands don't fit the hosts");
    if (order->fanout < 1 || order->fanout > STEP_MAX_FANOUT)
        return error_set(error, "the fan-out is not valid");
    return 0;
}

static struct bootstrap *create_bootstrap(struct bufferevent *parent)
{
    struct bootstrap *bootstrap = xcalloc(1, sizeof *bootstrap);
    bootstrap->parent = parent;
    return bootstrap;
}

struct bootstrap *bootstrap_start(const Wire__Bootstrap *order, struct bufferevent *parent)
{
    struct bootstrap *bootstrap = create_bootstrap(parent);
    struct error error;
    if (validate_order(order, &error) < 0)
        report_failure(bootstrap, NO_HOST, &error);
    else if (order->by_srun)
        start_by_srun(bootstrap, order);
    else
        start_as_tree(bootstrap, order);
    return bootstrap;
}

struct bootstrap *bootstrap_start_as_head(const Wire__Bootstrap *order, struct bufferevent *parent)
{
    struct contact offer = {0};
    struct error error;
    Wire__Access access = WIRE__ACCESS__INIT;
    if (order->access)
        access = *order->access;
    if (choose_auth(&access, &offer, &error) < 0) {
        struct bootstrap *failed = create_bootstrap(parent);
        report_failure(failed, NO_HOST, &error);
        return failed;
    }
    Wire__Bootstrap completed = *order;
    completed.access = &access;
    completed.scope = node.scope;
    struct bootstrap *bootstrap = bootstrap_start(&completed, parent);
    tls_prepare(); /* while the daemons start, and not when the first is dialled */
    return bootstrap;
}

void bootstrap_end(struct bootstrap *bootstrap, void (*on_end)(void *arg), void *arg)
{
    bootstrap->parent = NULL;
    bootstrap->on_end = on_end;
    bootstrap->arg = arg;
    struct remote_command *command;
    LIST_FOREACH(command, &bootstrap->commands, siblings)
    {
        shutdown(bufferevent_getfd(command->control_socket), SHUT_WR);
        /* Ending ssh ends the remote input too, and doesn't wait for a host that is cut off. */
        if (command->is_job_step)
            timer_start(command->kill_timer, JOB_STEP_GRACE_MS);
        else
            terminate_command(-1, 0, command);
    }
    free_bootstrap_if_ended(bootstrap);
}
