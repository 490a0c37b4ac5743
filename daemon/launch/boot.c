#include "daemon/launch/boot.h"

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

#include "daemon/core/node.h"
#include "daemon/core/stream.h"
#include "daemon/launch/child.h"
#include "daemon/launch/members.h"
#include "daemon/launch/starter.h"
#include "proto/base/program.h"
#include "proto/base/text.h"
#include "proto/hosts/hosts.h"
#include "proto/launch/control.h"
#include "proto/launch/layout.h"

enum {
    /* For srun to end its step in good order once its tasks' input has ended. */
    SRUN_PARTING_MS = 3000,
    /* ssh misses a signal that comes just before it polls, so it gets more. */
    SSH_PARTING_MS = 200,
};

/* One ssh or srun. It and its boot last until it has been reaped. */
struct starter {
    LIST_ENTRY(starter) siblings;
    struct boot *boot;
    struct child *child;
    struct bufferevent *talk;
    struct event *errors;
    struct event *parting;
    bool is_srun;
    bool may_stay;
    char host[HOSTS_LONGEST_NAME + 1]; /* whom its failure is reported for */
    struct buffer complaints;
};

struct boot {
    struct bufferevent *up; /* NULL once it has been told to end */
    LIST_HEAD(, starter) starters;
    void (*ended)(void *arg);
    void *arg;
};

static size_t staying_sruns;

bool boot_holds_slurm_step(void)
{
    return staying_sruns > 0;
}

static void free_if_ended(struct boot *boot)
{
    if (boot->up || !LIST_EMPTY(&boot->starters))
        return;
    if (boot->ended)
        boot->ended(boot->arg);
    free(boot);
}

void boot_report(struct bufferevent *up, const struct report *report)
{
    struct buffer line = {0};
    must_succeed(report_format(report, &line));
    bufferevent_write(up, line.data, line.size);
    buffer_release(&line);
}

static void pass_reports(struct bufferevent *talk, void *arg)
{
    const struct starter *starter = arg;
    struct evbuffer *input = bufferevent_get_input(talk);
    for (char *line; (line = evbuffer_readln(input, NULL, EVBUFFER_EOL_CRLF)); free(line)) {
        struct report report;
        if (starter->boot->up && report_parse(line, &report))
            boot_report(starter->boot->up, &report);
    }
    if (evbuffer_get_length(input) > REPORT_LONGEST_LINE)
        evbuffer_drain(input, evbuffer_get_length(input) - REPORT_LONGEST_LINE);
}

static void read_complaints(evutil_socket_t fd, short what, void *arg)
{
    struct starter *starter = arg;
    char chunk[REPORT_LONGEST_LINE];
    ssize_t got = read(fd, chunk, sizeof chunk);
    if (got > 0)
        buffer_append(&starter->complaints, chunk, (size_t)got);
    else if (got == 0)
        event_del(starter->errors);
    if (starter->complaints.size > sizeof chunk)
        buffer_consume(&starter->complaints, starter->complaints.size - sizeof chunk);
}

/* srun's first error gives the cause; ssh's comes last, after any banner. */
static const char *complaint(struct starter *starter)
{
    const char *chosen = "";
    char *rest = starter->complaints.data;
    for (char *line; (line = strsep(&rest, "\r\n"));)
        if (*line && !(starter->is_srun && strstr(chosen, "error")))
            chosen = line;
    return chosen;
}

static void report_end(struct starter *starter, int status)
{
    struct error cause;
    read_complaints(event_get_fd(starter->errors), EV_READ, starter);
    const char *said = complaint(starter);
    bool is_missing = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_FOUND;
    if (!*said)
        error_set(&cause, "%s ended without a word", starter->is_srun ? "srun" : "ssh");
    else
        error_set(&cause, "%.600s%s", said,
                  is_missing ? "; install rankenv at the same path on every node" : "");
    boot_report(starter->boot->up, &(struct report){starter->host, true, cause.text});
}

static void on_ended(void *arg, int status)
{
    struct starter *starter = arg;
    if (starter->boot->up) {
        /* A daemon's own report of its failure says more than ours. */
        struct evbuffer *input = bufferevent_get_input(starter->talk);
        evbuffer_unfreeze(input, 0);
        evbuffer_read(input, bufferevent_getfd(starter->talk), -1);
        pass_reports(starter->talk, starter);
        report_end(starter, status);
    }
    LIST_REMOVE(starter, siblings);
    free_if_ended(starter->boot);
    if (starter->may_stay && --staying_sruns == 0)
        members_lose_slurm_step();
    int errors = event_get_fd(starter->errors);
    event_free(starter->errors);
    close(errors);
    event_free(starter->parting);
    bufferevent_free(starter->talk);
    buffer_release(&starter->complaints);
    free(starter);
    node_release();
}

/* An srun whose daemons have been mustered is their step, and runs until they are dismissed. */
static void on_parting(evutil_socket_t unused, short what, void *arg)
{
    struct starter *starter = arg;
    if (!(starter->may_stay && members_are_up()))
        child_signal(starter->child, SIGTERM);
    timer_start(starter->parting, starter->is_srun ? SRUN_PARTING_MS : SSH_PARTING_MS);
}

static struct starter *spawn(struct boot *boot, char **argv, char **envp, struct error *error)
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

    struct starter *starter = must_calloc(1, sizeof *starter);
    starter->boot = boot;
    starter->child = child_adopt(pid, on_ended, starter);
    starter->parting = timer_new(on_parting, starter);
    evutil_make_socket_nonblocking(talk[0]);
    evutil_make_socket_nonblocking(errors[0]);
    starter->talk = must(bufferevent_socket_new(node.base, talk[0], BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(starter->talk, pass_reports, NULL, NULL, starter);
    bufferevent_enable(starter->talk, EV_READ | EV_WRITE);
    starter->errors =
        must(event_new(node.base, errors[0], EV_READ | EV_PERSIST, read_complaints, starter));
    event_add(starter->errors, NULL);
    LIST_INSERT_HEAD(&boot->starters, starter, siblings);
    node_hold();
    return starter;
}

/* `first` and `count` are the hosts that this one command is answerable for. `step` is NULL
 * for ssh. */
static void start(struct boot *boot, const Wire__Boot *order, size_t first, size_t count,
                  const Wire__SlurmStep *step)
{
    struct arena arena = {0};
    struct error error;
    char *host = order->hosts[first];
    char **argv = step ? starter_srun(order, first, step, &arena, &error)
                       : starter_ssh(order, first, &arena, &error);
    struct starter *starter =
        argv ? spawn(boot, argv, starter_environment(order, &arena), &error) : NULL;
    arena_release(&arena);
    if (!starter) {
        boot_report(boot->up, &(struct report){host, true, error.text});
        return;
    }
    starter->is_srun = order->by_srun;
    starter->may_stay = order->by_srun && order->may_stay;
    staying_sruns += starter->may_stay;
    text_copy(starter->host, sizeof starter->host, order->by_srun ? "-" : host);

    Wire__Boot part = *order;
    part.self = order->by_srun ? "" : host;
    part.hosts += first + 1;
    part.n_hosts = order->by_srun ? 0 : count - 1;
    if (order->n_ssh_ports) {
        part.ssh_ports += first + 1;
        part.n_ssh_ports = part.n_hosts;
    }
    part.n_environment = part.n_steps = 0;
    stream_send(starter->talk, LAUNCH_MESSAGE(BOOT, boot, &part), NULL);
}

static const char *find_fault(const Wire__Boot *order)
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
    return order->fanout < 1 || order->fanout > STEP_MOST_FANOUT ? "the fan-out is not valid"
                                                                 : NULL;
}

struct boot *boot_start(const Wire__Boot *order, struct bufferevent *up)
{
    struct boot *boot = must_calloc(1, sizeof *boot);
    boot->up = up;
    const char *fault = find_fault(order);
    struct subtree tree = {.count = (uint32_t)order->n_hosts + 1};
    if (fault) {
        boot_report(up, &(struct report){"-", true, fault});
    } else if (order->by_srun) {
        for (size_t i = 0, first = 0; i < order->n_steps; first += order->steps[i++]->hosts)
            start(boot, order, first, order->steps[i]->hosts, order->steps[i]);
    } else {
        for (uint32_t i = 0; i < subtree_children(tree, order->fanout); i++) {
            struct subtree part = subtree_child(tree, order->fanout, i);
            start(boot, order, part.first - 1, part.count, NULL);
        }
    }
    return boot;
}

void boot_end(struct boot *boot, void (*ended)(void *arg), void *arg)
{
    if (!boot)
        boot = must_calloc(1, sizeof *boot);
    boot->up = NULL;
    boot->ended = ended;
    boot->arg = arg;
    struct starter *starter;
    LIST_FOREACH(starter, &boot->starters, siblings)
    {
        shutdown(bufferevent_getfd(starter->talk), SHUT_WR);
        /* Ending ssh ends the remote input too, and doesn't wait for a host that is cut off. */
        if (starter->is_srun)
            timer_start(starter->parting, SRUN_PARTING_MS);
        else
            on_parting(-1, 0, starter);
    }
    free_if_ended(boot);
}
