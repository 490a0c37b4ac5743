#include "client/cli/launch/daemons.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/launch/console.h"
#include "client/cli/launch/node_options.h"
#include "client/cli/launch/slurm_job.h"
#include "client/rpc/daemon.h"
#include "client/rpc/daemon_scope.h"
#include "client/rpc/settings.h"
#include "proto/step/bootstrap_report.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

void warm_describe_caller(Wire__Heritage *heritage, uint64_t limits[RLIMITS_COUNT])
{
    wire__heritage__init(heritage);
    rlimits_read_inherited(limits);
    heritage->limits = limits;
    heritage->n_limits = RLIMITS_COUNT;
    heritage->unnamed_job = daemon_scope_unnamed_job(head_env());
}

static bool suits_caller(const Wire__Heritage *leader)
{
    Wire__Heritage caller;
    uint64_t limits[RLIMITS_COUNT];
    warm_describe_caller(&caller, limits);
    if (!leader || leader->unnamed_job != caller.unnamed_job)
        return false;
    for (size_t i = 0; i < leader->n_limits && i < RLIMITS_COUNT; i++)
        if (leader->limits[i] < limits[i])
            return false;
    return true;
}

static bool is_up(uint64_t scope, bool must_suit)
{
    struct arena arena = {0};
    struct error ignored;
    struct daemon daemon = daemon_running(DAEMON_HOME, scope);
    const Wire__Message *reply =
        daemon_ask(&daemon, LAUNCH_MESSAGE(ASK_MEMBERSHIP, ask_membership, true),
                   WIRE__MESSAGE__BODY_LAUNCH, 0, &arena, &ignored);
    daemon_close(&daemon);
    const Wire__Membership *membership = reply ? launch_membership_in(reply) : NULL;
    bool found = membership && membership->n_members > 0;
    if (found && must_suit)
        found = suits_caller(membership->heritage);
    arena_release(&arena);
    return found;
}

static void add_those_up(const struct buffer *running, enum daemon_distance distance,
                         bool must_suit, struct buffer *found)
{
    const uint64_t *scopes = (const void *)running->data;
    for (size_t i = 0; i < running->size / sizeof *scopes; i++)
        if (daemon_scope_distance(scopes[i], head_env()) == distance && is_up(scopes[i], must_suit))
            check_oom_status(buffer_append(found, &scopes[i], sizeof *scopes));
}

bool warm_find(uint64_t *scope)
{
    /* The usual case, which needs no list of the node's sockets. */
    *scope = daemon_scope_home(head_env());
    if (is_up(*scope, false))
        return true;

    struct buffer running = {0};
    struct buffer fit = {0};
    daemon_scope_list(&running);
    add_those_up(&running, DAEMON_SAME_STEP, true, &fit);
    add_those_up(&running, DAEMON_AROUND, true, &fit);
    bool found = fit.size > 0;
    if (found)
        *scope = *(const uint64_t *)(const void *)fit.data;
    buffer_release(&fit);
    buffer_release(&running);
    return found;
}

void warm_list(struct buffer *scopes)
{
    struct buffer running = {0};
    daemon_scope_list(&running);
    add_those_up(&running, DAEMON_OWN, false, scopes);
    add_those_up(&running, DAEMON_SAME_STEP, false, scopes);
    if (scopes->size == 0)
        add_those_up(&running, DAEMON_AROUND, false, scopes);
    buffer_release(&running);
}

enum {
    PROGRESS_EVERY_MS = 500,
    SPREAD_TIMEOUT_MS = 20000,
};

int daemons_access(Wire__Access *access, struct error *error)
{
    Wire__Reach node_options = WIRE__REACH__INIT;
    int result = settings_reach(head_env(), &node_options, error);
    wire__access__init(access);
    access->auth = node_options.auth;
    access->first_port = node_options.first_port;
    access->last_port = node_options.last_port;
    return result;
}

/* One command makes several requests, which must all go to one daemon. */
static bool find_warm_once(uint64_t *scope)
{
    static bool has_looked;
    static bool found;
    static uint64_t found_scope;
    if (!has_looked)
        found = warm_find(&found_scope);
    has_looked = true;
    *scope = found_scope;
    return found;
}

/* The one that is up and fit for this process, or else its own. */
static struct daemon choose_daemon(void)
{
    struct daemon daemon = daemon_private(head_env());
    daemon.choice.home = find_warm_once(&daemon.choice.home_scope);
    return daemon;
}

/* Returns the connection, and a reply that holds a roster. */
static int ask(struct daemon daemon, Wire__Message *request, struct arena *arena,
               const Wire__Membership **membership, struct error *error)
{
    const Wire__Message *reply =
        daemon_ask(&daemon, request, WIRE__MESSAGE__BODY_LAUNCH, SPREAD_TIMEOUT_MS, arena, error);
    if (reply && (*membership = launch_membership_in(reply)))
        return daemon.fd;
    if (reply)
        error_set(error, "this node's rankenvd gave an answer that doesn't fit the request");
    daemon_close(&daemon);
    return -1;
}

const char *directory_find(const struct directory *directory, const char *host)
{
    return table_get(&directory->contacts, host);
}

int directory_list_missing(const struct directory *directory, const struct hosts *hosts,
                           uint32_t head, struct hosts *missing, struct error *error)
{
    for (size_t i = 0; i < hosts->count; i++)
        if (i != head && !directory_find(directory, hosts->items[i].name) &&
            hosts_add(missing, hosts->items[i].name, 0, error) < 0)
            return -1;
    return 0;
}

static void directory_add(struct directory *directory, const char *host, const char *contact)
{
    check_oom_status(table_put(&directory->contacts,
                               check_oom(arena_strdup(&directory->arena, host)),
                               check_oom(arena_strdup(&directory->arena, contact))));
}

void directory_release(struct directory *directory)
{
    table_release(&directory->contacts);
    arena_release(&directory->arena);
    directory->fanout = 0;
}

static int fill_directory(struct daemon daemon, Wire__Message *request, struct directory *directory,
                          struct error *error)
{
    const Wire__Membership *answer = NULL;
    struct arena arena = {0};
    int fd = ask(daemon, request, &arena, &answer, error);
    directory_release(directory);
    directory->arena = arena;
    if (fd < 0 || !answer)
        return fd;
    directory->fanout = answer->fanout;
    for (size_t i = 0; i < answer->n_members; i++)
        if (!answer->members[i]->outside_step)
            directory_add(directory, answer->members[i]->host, answer->members[i]->contact);
    return fd;
}

int daemons_ask(Wire__Message *request, struct directory *directory, struct error *error)
{
    return fill_directory(choose_daemon(), request, directory, error);
}

const Wire__Membership *daemons_shut_down(uint64_t scope, struct arena *arena, struct error *error)
{
    const Wire__Membership *outcome = NULL;
    int fd = ask(daemon_running(DAEMON_HOME, scope), LAUNCH_MESSAGE(SHUT_DOWN, shut_down, true),
                 arena, &outcome, error);
    if (fd >= 0)
        close(fd);
    return outcome;
}

int daemons_join(Wire__Membership *new_members, struct directory *directory, struct error *error)
{
    int fd = daemons_ask(LAUNCH_MESSAGE(JOIN, join, new_members), directory, error);
    return fd < 0 ? -1 : close(fd);
}

bool daemons_are_up(struct directory *directory)
{
    struct error ignored;
    uint64_t scope;
    if (!find_warm_once(&scope))
        return false;
    int fd =
        fill_directory(daemon_running(DAEMON_HOME, scope),
                       LAUNCH_MESSAGE(ASK_MEMBERSHIP, ask_membership, true), directory, &ignored);
    if (fd >= 0)
        close(fd);
    return directory->fanout > 0;
}

static void pass_environment(Wire__Bootstrap *bootstrap, struct env *env, struct arena *arena)
{
    char **variables = check_oom(env_array(env));
    while (variables[bootstrap->n_environment])
        bootstrap->n_environment++;
    bootstrap->environment = check_oom(
        arena_alloc(arena, (bootstrap->n_environment + 1) * sizeof *bootstrap->environment));
    for (size_t i = 0; i < bootstrap->n_environment; i++)
        bootstrap->environment[i] =
            (ProtobufCBinaryData){strlen(variables[i]), (uint8_t *)variables[i]};
}

static int order_bootstrap(const struct hosts *hosts, const struct node_options *node_options,
                           bool may_stay, uint32_t fanout, struct error *error)
{
    Wire__Access access;
    if (daemons_access(&access, error) < 0)
        return -1;
    struct arena arena = {0};
    Wire__Bootstrap bootstrap = WIRE__BOOTSTRAP__INIT;
    bootstrap.by_srun = node_options_uses_srun(node_options);
    bootstrap.ssh = (char *)(node_options->ssh ? node_options->ssh : "");
    bootstrap.fanout = node_options_fanout(node_options, fanout);
    bootstrap.timeout_ms = node_options_idle_timeout_ms(node_options);
    bootstrap.access = &access;
    bootstrap.may_stay = may_stay;
    bootstrap.hosts = check_oom(arena_alloc(&arena, hosts->count * sizeof(char *)));
    for (; bootstrap.n_hosts < hosts->count; bootstrap.n_hosts++)
        bootstrap.hosts[bootstrap.n_hosts] = (char *)hosts->items[bootstrap.n_hosts].name;
    bootstrap.ssh_ports =
        check_oom(arena_alloc(&arena, hosts->count * sizeof *bootstrap.ssh_ports));
    for (; node_options->ports.count && bootstrap.n_ssh_ports < hosts->count;
         bootstrap.n_ssh_ports++)
        bootstrap.ssh_ports[bootstrap.n_ssh_ports] =
            node_options_ssh_port(node_options, bootstrap.hosts[bootstrap.n_ssh_ports]);
    struct env *env = check_oom(env_copy(head_launcher_env()));
    int control_socket = -1;
    if (!bootstrap.by_srun || slurm_job_plan_steps(&bootstrap, env, &arena, error) == 0) {
        const Wire__Membership *unused;
        pass_environment(&bootstrap, env, &arena);
        control_socket = ask(choose_daemon(), LAUNCH_MESSAGE(BOOTSTRAP, bootstrap, &bootstrap),
                             &arena, &unused, error);
    }
    env_destroy(env);
    arena_release(&arena);
    return control_socket;
}

struct booting {
    const struct hosts *hosts;
    struct directory *directory;
    struct table awaited;
    struct buffer unread;
};

static struct hosts list_awaited(const struct booting *booting)
{
    struct hosts awaited = {0};
    struct error ignored;
    for (size_t i = 0; i < booting->hosts->count; i++)
        if (table_get(&booting->awaited, booting->hosts->items[i].name))
            hosts_add(&awaited, booting->hosts->items[i].name, 0, &ignored);
    return awaited;
}

/* `host` is "-" if the cause is no one host's. */
static int blame(const struct booting *booting, const char *host, const char *cause,
                 struct error *error)
{
    struct hosts awaited = list_awaited(booting);
    struct buffer names = {0};
    hosts_fold(&awaited, &names);
    error_set(error, "can't start rankenvd on %.200s: %s",
              strcmp(host, "-") == 0 ? buffer_text(&names) : host, cause);
    buffer_release(&names);
    hosts_release(&awaited);
    return -1;
}

static int read_reports(struct booting *booting, int control_socket, struct error *error)
{
    char chunk[BOOTSTRAP_REPORT_MAX_LENGTH];
    struct buffer *unread = &booting->unread;
    ssize_t got = read(control_socket, chunk, sizeof chunk);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        return blame(booting, "-", "this node's rankenvd has gone", error);
    if (got > 0 && buffer_append(unread, chunk, (size_t)got) < 0)
        return error_no_memory(error);
    for (char *end; unread->size && (end = memchr(unread->data, '\n', unread->size));
         buffer_consume(unread, (size_t)(end - unread->data) + 1)) {
        struct bootstrap_report report;
        *end = '\0';
        if (!bootstrap_report_parse(unread->data, &report))
            continue;
        if (report.failed)
            return blame(booting, report.host, report.text, error);
        if (table_remove(&booting->awaited, report.host))
            directory_add(booting->directory, report.host, report.text);
    }
    return 0;
}

static int await_reports(struct booting *booting, int control_socket,
                         const struct node_options *node_options, struct error *error)
{
    int64_t timeout = node_options_start_ms(node_options);
    int64_t heard_at = io_now_ms();
    int64_t show_at = heard_at + PROGRESS_AFTER_MS;
    while (booting->awaited.count) {
        struct pollfd readable = {.fd = control_socket, .events = POLLIN};
        if (poll(&readable, 1, PROGRESS_EVERY_MS / 5) > 0) {
            heard_at = io_now_ms();
            if (read_reports(booting, control_socket, error) < 0)
                return -1;
        } else if (io_now_ms() - heard_at >= timeout) {
            return blame(booting, "-",
                         "no answer in time; if it is only slow, raise --node-timeout", error);
        }
        if (io_now_ms() >= show_at) {
            struct hosts awaited = list_awaited(booting);
            progress_show(&awaited, node_options_uses_srun(node_options) ? "start, by srun"
                                                                         : "start, by ssh");
            hosts_release(&awaited);
            show_at = io_now_ms() + PROGRESS_EVERY_MS;
        }
    }
    return 0;
}

int daemons_bootstrap(const struct hosts *hosts, const struct node_options *node_options,
                      bool may_stay, struct directory *directory, struct error *error)
{
    int control_socket = order_bootstrap(hosts, node_options, may_stay, directory->fanout, error);
    if (control_socket < 0)
        return -1;
    struct booting booting = {.hosts = hosts, .directory = directory};
    for (size_t i = 0; i < hosts->count; i++)
        check_oom_status(table_put(&booting.awaited, hosts->items[i].name, &hosts->items[i]));
    int result = await_reports(&booting, control_socket, node_options, error);
    if (result < 0 && node_options_uses_srun(node_options))
        slurm_job_explain_foreign_host(hosts, error);
    progress_hide();
    table_release(&booting.awaited);
    buffer_release(&booting.unread);
    if (result == 0)
        return control_socket;
    close(control_socket);
    return -1;
}
