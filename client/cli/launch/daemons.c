/* Each request has a connection of its own, and is answered with a membership list. Two requests
 * then keep their connection: one as the stream to a step, and the bootstrap for the new daemons'
 * reports. */
#include "client/cli/launch/daemons.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/launch/console.h"
#include "client/cli/launch/slurm_job.h"
#include "client/cli/launch/task_command.h"
#include "client/rpc/daemon.h"
#include "client/rpc/daemon_scope.h"
#include "client/rpc/settings.h"
#include "proto/step/bootstrap_report.h"
#include "proto/step/message.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/rlimits.h"

enum {
    REQUEST_TIMEOUT_MS = 20000, /* long enough for a broadcast to every member */
    BOOTSTRAP_TICK_MS = 100,
    PROGRESS_EVERY_MS = 500,
};

void daemons_release(struct daemons *daemons)
{
    table_release(&daemons->contacts);
    arena_release(&daemons->arena);
    daemons->fanout = 0;
}

const char *daemons_contact(const struct daemons *daemons, const char *host)
{
    return table_get(&daemons->contacts, host);
}

static void add_contact(struct daemons *daemons, const char *host, const char *contact)
{
    char *own_host = check_oom(arena_strdup(&daemons->arena, host));
    char *own_contact = check_oom(arena_strdup(&daemons->arena, contact));
    check_oom_status(table_put(&daemons->contacts, own_host, own_contact));
}

void daemons_copy(struct daemons *daemons, const struct daemons *other, const struct hosts *hosts)
{
    for (size_t i = 0; i < hosts->count; i++) {
        const char *contact = daemons_contact(other, hosts->items[i].name);
        if (contact)
            add_contact(daemons, hosts->items[i].name, contact);
    }
}

int daemons_list_missing(const struct daemons *daemons, const struct hosts *hosts,
                         uint32_t head_node, struct hosts *missing, struct error *error)
{
    for (size_t i = 0; i < hosts->count; i++) {
        if (i == head_node || daemons_contact(daemons, hosts->items[i].name))
            continue;
        if (hosts_add(missing, hosts->items[i].name, 0, error) < 0)
            return -1;
    }
    return 0;
}

/* Choosing this node's daemon. */

/* Says what ranks would inherit from this process if it ran rankenv up. `limits` is the storage. */
static void describe_this_process(Wire__InheritedState *inherited, uint64_t limits[RLIMITS_COUNT])
{
    wire__inherited_state__init(inherited);
    rlimits_read_inherited(limits);
    inherited->limits = limits;
    inherited->n_limits = RLIMITS_COUNT;
    inherited->unnamed_job = daemon_scope_unnamed_job(head_env());
}

static bool suits_this_process(const Wire__InheritedState *leader)
{
    Wire__InheritedState own;
    uint64_t limits[RLIMITS_COUNT];
    describe_this_process(&own, limits);
    if (!leader || leader->unnamed_job != own.unnamed_job)
        return false;
    for (size_t i = 0; i < leader->n_limits && i < RLIMITS_COUNT; i++)
        if (leader->limits[i] < limits[i])
            return false;
    return true;
}

static bool scope_is_up(uint64_t scope, bool must_suit)
{
    struct arena arena = {0};
    struct error ignored;
    struct daemon daemon = daemon_running(DAEMON_HOME, scope);
    const Wire__Message *reply =
        daemon_ask(&daemon, LAUNCH_MESSAGE(ASK_MEMBERSHIP, ask_membership, true),
                   WIRE__MESSAGE__BODY_LAUNCH, 0, &arena, &ignored);
    daemon_close(&daemon);
    const Wire__Membership *membership = reply ? launch_membership_in(reply) : NULL;
    bool is_up = membership && membership->n_members > 0;
    if (is_up && must_suit)
        is_up = suits_this_process(membership->inherited_state);
    arena_release(&arena);
    return is_up;
}

/* Appends to `up` those of the `running` scopes that are at this distance from us and are up. */
static void select_up(const struct buffer *running, enum daemon_distance distance, bool must_suit,
                      struct buffer *up)
{
    const uint64_t *scopes = (const void *)running->data;
    for (size_t i = 0; i < running->size / sizeof *scopes; i++) {
        if (daemon_scope_distance(scopes[i], head_env()) != distance)
            continue;
        if (scope_is_up(scopes[i], must_suit))
            check_oom_status(buffer_append(up, &scopes[i], sizeof *scopes));
    }
}

void daemons_list_up(struct buffer *scopes, struct buffer *lingering)
{
    struct buffer running = {0};
    daemon_scope_list(&running);
    select_up(&running, DAEMON_OWN, false, scopes);
    select_up(&running, DAEMON_SAME_STEP, false, scopes);
    if (scopes->size == 0)
        select_up(&running, DAEMON_SAME_JOB, false, scopes);
    /* Those that launches have left behind belong to a daemon that need not be up. */
    const uint64_t *each = (const void *)running.data;
    for (size_t i = 0; *slurm_job_id() && i < running.size / sizeof *each; i++)
        if (daemon_scope_distance(each[i], head_env()) <= DAEMON_SAME_STEP &&
            !scope_is_up(each[i], false))
            check_oom_status(buffer_append(lingering, &each[i], sizeof *each));
    buffer_release(&running);
}

static bool search_suitable_scope(uint64_t *scope)
{
    /* The usual case needs no list of the node's sockets. */
    *scope = daemon_scope_home(head_env());
    if (scope_is_up(*scope, false))
        return true;

    struct buffer running = {0};
    struct buffer suitable = {0};
    daemon_scope_list(&running);
    select_up(&running, DAEMON_SAME_STEP, true, &suitable);
    select_up(&running, DAEMON_SAME_JOB, true, &suitable);
    bool found = suitable.size > 0;
    if (found)
        memcpy(scope, suitable.data, sizeof *scope);
    buffer_release(&suitable);
    buffer_release(&running);
    return found;
}

/* The answer is remembered, since all the requests of one command must go to the same daemon. */
static bool find_suitable_scope(uint64_t *scope)
{
    static bool has_searched;
    static bool found;
    static uint64_t found_scope;
    if (!has_searched)
        found = search_suitable_scope(&found_scope);
    has_searched = true;
    *scope = found_scope;
    return found;
}

static struct daemon choose_daemon(void)
{
    struct daemon daemon = daemon_private(head_env());
    daemon.choice.home = find_suitable_scope(&daemon.choice.home_scope);
    return daemon;
}

/* Requests. */

/* Returns the answer, which is in the arena, and leaves the connection open. After a failure it
 * closes the connection and returns NULL. */
static const Wire__Membership *send_request(struct daemon *daemon, Wire__Message *request,
                                            struct arena *arena, struct error *error)
{
    const Wire__Message *reply =
        daemon_ask(daemon, request, WIRE__MESSAGE__BODY_LAUNCH, REQUEST_TIMEOUT_MS, arena, error);
    if (reply) {
        const Wire__Membership *membership = launch_membership_in(reply);
        if (membership)
            return membership;
        error_set(error, "this node's rankenvd gave an answer that doesn't fit the request");
    }
    daemon_close(daemon);
    return NULL;
}

/* Sends the request, and only then replaces `daemons` with the answer, so the request may point
 * into it. Returns the connection, for the caller to close, or -1. */
static int request_members(struct daemons *daemons, struct daemon daemon, Wire__Message *request,
                           struct error *error)
{
    struct arena arena = {0};
    const Wire__Membership *answer = send_request(&daemon, request, &arena, error);
    daemons_release(daemons);
    daemons->arena = arena;
    if (!answer)
        return -1;
    daemons->fanout = answer->fanout;
    for (size_t i = 0; i < answer->n_members; i++)
        if (!answer->members[i]->outside_step)
            add_contact(daemons, answer->members[i]->host, answer->members[i]->contact);
    return daemon.fd;
}

bool daemons_are_up(struct daemons *daemons)
{
    struct error ignored;
    uint64_t scope;
    if (!find_suitable_scope(&scope))
        return false;
    int fd = request_members(daemons, daemon_running(DAEMON_HOME, scope),
                             LAUNCH_MESSAGE(ASK_MEMBERSHIP, ask_membership, true), &ignored);
    if (fd >= 0)
        close(fd);
    return daemons->fanout > 0;
}

int daemons_open_step(struct daemons *daemons, struct error *error)
{
    return request_members(daemons, choose_daemon(), LAUNCH_MESSAGE(STEP, step, true), error);
}

int daemons_open_exchange(struct error *error)
{
    struct daemons unused = {0};
    int fd =
        request_members(&unused, choose_daemon(), LAUNCH_MESSAGE(EXCHANGE, exchange, true), error);
    daemons_release(&unused);
    return fd;
}

static int send_join(struct daemons *daemons, Wire__Membership *new_members, struct error *error)
{
    int fd =
        request_members(daemons, choose_daemon(), LAUNCH_MESSAGE(JOIN, join, new_members), error);
    if (fd < 0)
        return -1;
    close(fd);
    return 0;
}

int daemons_drop_dead(struct daemons *daemons, struct error *error)
{
    Wire__Membership nobody = WIRE__MEMBERSHIP__INIT;
    return send_join(daemons, &nobody, error);
}

/* From RANKENV_AUTH and RANKENV_PORTS. */
static int read_access(Wire__Access *access, struct error *error)
{
    Wire__Reach reach = WIRE__REACH__INIT;
    if (settings_reach(head_env(), &reach, error) < 0)
        return -1;
    wire__access__init(access);
    access->auth = reach.auth;
    access->first_port = reach.first_port;
    access->last_port = reach.last_port;
    return 0;
}

int daemons_join(struct daemons *daemons, const struct hosts *hosts,
                 const struct node_options *node_options, struct error *error)
{
    Wire__Access access;
    if (read_access(&access, error) < 0)
        return -1;
    Wire__InheritedState inherited;
    uint64_t limits[RLIMITS_COUNT];
    describe_this_process(&inherited, limits);

    Wire__Member *members = xcalloc(hosts->count, sizeof *members);
    Wire__Member **pointers = xcalloc(hosts->count, sizeof(Wire__Member *));
    for (size_t i = 0; i < hosts->count; i++) {
        wire__member__init(&members[i]);
        members[i].host = (char *)hosts->items[i].name;
        members[i].contact = (char *)daemons_contact(daemons, members[i].host);
        pointers[i] = &members[i];
    }

    Wire__Membership new_members = WIRE__MEMBERSHIP__INIT;
    new_members.members = pointers;
    new_members.n_members = hosts->count;
    new_members.fanout = node_options_fanout(node_options, daemons->fanout);
    new_members.access = &access;
    new_members.inherited_state = &inherited;
    new_members.outside_step = node_options_head_is_outside(node_options);
    int result = send_join(daemons, &new_members, error);
    free(pointers);
    free(members);
    return result;
}

const Wire__Membership *daemons_shut_down(uint64_t scope, struct arena *arena, struct error *error)
{
    struct daemon daemon = daemon_running(DAEMON_HOME, scope);
    const Wire__Membership *outcome =
        send_request(&daemon, LAUNCH_MESSAGE(SHUT_DOWN, shut_down, true), arena, error);
    if (outcome)
        daemon_close(&daemon);
    return outcome;
}

/* The bootstrap. */

static void set_bootstrap_hosts(Wire__Bootstrap *bootstrap, const struct hosts *hosts,
                                const struct node_options *node_options, struct arena *arena)
{
    bootstrap->n_hosts = hosts->count;
    bootstrap->hosts = check_oom(arena_alloc(arena, hosts->count * sizeof(char *)));
    for (size_t i = 0; i < hosts->count; i++)
        bootstrap->hosts[i] = (char *)hosts->items[i].name;
    if (node_options->ports.count == 0)
        return;
    bootstrap->n_ssh_ports = hosts->count;
    bootstrap->ssh_ports =
        check_oom(arena_alloc(arena, hosts->count * sizeof *bootstrap->ssh_ports));
    for (size_t i = 0; i < hosts->count; i++)
        bootstrap->ssh_ports[i] = node_options_ssh_port(node_options, hosts->items[i].name);
}

static Wire__TaskCommand *copy_task_command(const struct argv *command, struct arena *arena)
{
    Wire__TaskCommand *task = check_oom(arena_alloc(arena, sizeof *task));
    wire__task_command__init(task);
    check_oom_status(command->failed ? -1 : 0);
    task->n_words = command->count;
    task->words = check_oom(arena_alloc(arena, command->count * sizeof(char *)));
    for (size_t i = 0; i < command->count; i++)
        task->words[i] = check_oom(arena_strdup(arena, command->words[i]));
    return task;
}

static int set_bootstrap_tasks(Wire__Bootstrap *bootstrap, const char *starter, struct arena *arena,
                               struct error *error)
{
    bootstrap->tasks =
        check_oom(arena_alloc(arena, bootstrap->n_hosts * sizeof(Wire__TaskCommand *)));
    for (size_t i = 0; i < bootstrap->n_hosts; i++) {
        struct argv command = {0};
        int result = task_command_compose(starter, bootstrap->hosts[i], &command, error);
        if (result == 0)
            bootstrap->tasks[bootstrap->n_tasks++] = copy_task_command(&command, arena);
        argv_release(&command);
        if (result < 0)
            return -1;
    }
    return 0;
}

/* A scheduler copies our environment to the daemons, whose ranks would take these for their own
 * node's. */
static void drop_login_variables(struct env *env, bool by_srun)
{
    struct env_variable each;
    for (size_t cursor = 0; env_next(env, &cursor, &each);)
        if (step_is_login_variable(each.name, by_srun))
            env_unset(env, each.name);
}

/* The request then points into `env`. */
static void set_bootstrap_environment(Wire__Bootstrap *bootstrap, struct env *env,
                                      struct arena *arena)
{
    char **variables = check_oom(env_array(env));
    size_t count = 0;
    while (variables[count])
        count++;
    bootstrap->n_environment = count;
    bootstrap->environment =
        check_oom(arena_alloc(arena, (count + 1) * sizeof *bootstrap->environment));
    for (size_t i = 0; i < count; i++)
        bootstrap->environment[i] = BYTES(variables[i], strlen(variables[i]));
}

/* Has this node's daemon start the others. Returns the connection on which they report, or -1. */
static int request_bootstrap(const struct daemons *daemons, const struct hosts *hosts,
                             const struct node_options *node_options, bool may_stay,
                             struct error *error)
{
    Wire__Access access;
    if (read_access(&access, error) < 0)
        return -1;

    struct arena arena = {0};
    struct env *env = check_oom(env_copy(head_launcher_env()));
    int fd = -1;
    Wire__Bootstrap bootstrap = WIRE__BOOTSTRAP__INIT;
    bootstrap.by_srun = node_options_uses_srun(node_options);
    bootstrap.ssh = (char *)(node_options->ssh ? node_options->ssh : "");
    bootstrap.fanout = node_options_fanout(node_options, daemons->fanout);
    bootstrap.timeout_ms = node_options_idle_timeout_ms(node_options);
    bootstrap.access = &access;
    bootstrap.may_stay = may_stay;
    bootstrap.linger_ms = may_stay ? 0 : node_options_linger_ms(node_options);
    set_bootstrap_hosts(&bootstrap, hosts, node_options, &arena);
    if (node_options_head_is_outside(node_options))
        drop_login_variables(env, bootstrap.by_srun);
    if (bootstrap.by_srun && slurm_job_plan_steps(&bootstrap, env, &arena, error) < 0)
        goto out;
    if (node_options_uses_tasks(node_options) &&
        set_bootstrap_tasks(&bootstrap, node_options_starter(node_options), &arena, error) < 0)
        goto out;
    set_bootstrap_environment(&bootstrap, env, &arena);

    struct daemon daemon = choose_daemon();
    if (send_request(&daemon, LAUNCH_MESSAGE(BOOTSTRAP, bootstrap, &bootstrap), &arena, error))
        fd = daemon.fd;
out:
    env_destroy(env);
    arena_release(&arena);
    return fd;
}

struct bootstrap_wait {
    int fd;
    const struct hosts *hosts;
    struct daemons *daemons; /* gets each one that reports */
    struct table pending;    /* the hosts that have not reported, by name */
    struct buffer unparsed;
};

/* The caller releases the list. */
static struct hosts list_pending(const struct bootstrap_wait *wait)
{
    struct hosts pending = {0};
    struct error ignored;
    for (size_t i = 0; i < wait->hosts->count; i++)
        if (table_get(&wait->pending, wait->hosts->items[i].name))
            hosts_add(&pending, wait->hosts->items[i].name, 0, &ignored);
    return pending;
}

static int set_start_error(const char *hosts, const char *cause, struct error *error)
{
    return error_set(error, "can't start rankenvd on %.200s: %s", hosts, cause);
}

/* For a cause that is no single host's. */
static int fail_all_pending(const struct bootstrap_wait *wait, const char *cause,
                            struct error *error)
{
    struct hosts pending = list_pending(wait);
    struct buffer names = {0};
    hosts_fold(&pending, &names);
    set_start_error(buffer_text(&names), cause, error);
    buffer_release(&names);
    hosts_release(&pending);
    return -1;
}

static int handle_report_line(struct bootstrap_wait *wait, char *line, struct error *error)
{
    struct bootstrap_report report;
    if (!bootstrap_report_parse(line, &report))
        return 0;
    if (report.failed && strcmp(report.host, "-") == 0)
        return fail_all_pending(wait, report.text, error);
    if (report.failed)
        return set_start_error(report.host, report.text, error);
    if (table_remove(&wait->pending, report.host))
        add_contact(wait->daemons, report.host, report.text);
    return 0;
}

static int read_reports(struct bootstrap_wait *wait, struct error *error)
{
    char chunk[BOOTSTRAP_REPORT_MAX_LENGTH];
    struct buffer *unparsed = &wait->unparsed;
    ssize_t got = read(wait->fd, chunk, sizeof chunk);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got <= 0)
        return fail_all_pending(wait, "this node's rankenvd has gone", error);
    if (buffer_append(unparsed, chunk, (size_t)got) < 0)
        return error_no_memory(error);

    while (unparsed->size) {
        char *end = memchr(unparsed->data, '\n', unparsed->size);
        if (!end)
            break;
        *end = '\0';
        if (handle_report_line(wait, unparsed->data, error) < 0)
            return -1;
        buffer_consume(unparsed, (size_t)(end - unparsed->data) + 1);
    }
    return 0;
}

static void show_pending(const struct bootstrap_wait *wait, const struct node_options *node_options)
{
    struct hosts pending = list_pending(wait);
    char what[32];
    snprintf(what, sizeof what, "start, by %s", node_options_starter(node_options));
    console_show_progress(&pending, what);
    hosts_release(&pending);
}

/* The timeout starts again with each report, so that it needn't grow with the number of hosts. */
static int await_reports(struct bootstrap_wait *wait, const struct node_options *node_options,
                         struct error *error)
{
    int64_t timeout_ms = node_options_start_timeout_ms(node_options);
    int64_t heard_at = io_now_ms();
    int64_t show_at = heard_at + CONSOLE_PROGRESS_AFTER_MS;
    while (wait->pending.count) {
        struct pollfd readable = {.fd = wait->fd, .events = POLLIN};
        if (poll(&readable, 1, BOOTSTRAP_TICK_MS) > 0) {
            heard_at = io_now_ms();
            if (read_reports(wait, error) < 0)
                return -1;
        } else if (io_now_ms() - heard_at >= timeout_ms) {
            fail_all_pending(wait, "no answer in time", error);
            return error_set_hint(error, "if it is only slow, raise --node-timeout");
        }
        if (io_now_ms() >= show_at) {
            show_pending(wait, node_options);
            show_at = io_now_ms() + PROGRESS_EVERY_MS;
        }
    }
    return 0;
}

int daemons_bootstrap(struct daemons *daemons, const struct hosts *hosts,
                      const struct node_options *node_options, bool may_stay, struct error *error)
{
    int fd = request_bootstrap(daemons, hosts, node_options, may_stay, error);
    if (fd < 0)
        return -1;
    struct bootstrap_wait wait = {.fd = fd, .hosts = hosts, .daemons = daemons};
    for (size_t i = 0; i < hosts->count; i++)
        check_oom_status(table_put(&wait.pending, hosts->items[i].name, &hosts->items[i]));
    int result = await_reports(&wait, node_options, error);
    console_hide_progress();
    table_release(&wait.pending);
    buffer_release(&wait.unparsed);
    if (result == 0)
        return fd;

    if (node_options_uses_srun(node_options))
        slurm_job_explain_foreign_host(hosts, error);
    else if (strcmp(node_options_starter(node_options), "qrsh") == 0)
        error_set_hint(error, "qrsh needs a free slot of this job there, and control_slaves in the "
                              "parallel environment; without those, add --start ssh");
    close(fd);
    return -1;
}
