#include "client/cli/launch/daemons.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/head.h"
#include "client/cli/launch/progress.h"
#include "client/cli/launch/slurm_job.h"
#include "client/cli/launch/warm.h"
#include "client/common/daemon.h"
#include "client/common/settings.h"
#include "proto/base/io.h"
#include "proto/base/program.h"
#include "proto/launch/report.h"

enum {
    PROGRESS_EVERY_MS = 500,
    SPREAD_PATIENCE_MS = 20000,
};

int daemons_access(Wire__Access *access, struct error *error)
{
    Wire__Reach reach = WIRE__REACH__INIT;
    int result = settings_reach(head_env(), &reach, error);
    wire__access__init(access);
    access->auth = reach.auth;
    access->first_port = reach.first_port;
    access->last_port = reach.last_port;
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
               const Wire__Roster **roster, struct error *error)
{
    const Wire__Message *reply =
        daemon_ask(&daemon, request, WIRE__MESSAGE__BODY_LAUNCH, SPREAD_PATIENCE_MS, arena, error);
    if (reply && (*roster = launch_roster_in(reply)))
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
    must_succeed(table_put(&directory->contacts, must(arena_strdup(&directory->arena, host)),
                           must(arena_strdup(&directory->arena, contact))));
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
    const Wire__Roster *answer = NULL;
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

const Wire__Roster *daemons_dismiss(uint64_t scope, struct arena *arena, struct error *error)
{
    const Wire__Roster *outcome = NULL;
    int fd = ask(daemon_running(DAEMON_HOME, scope), LAUNCH_MESSAGE(DISMISS, dismiss, true), arena,
                 &outcome, error);
    if (fd >= 0)
        close(fd);
    return outcome;
}

int daemons_muster(Wire__Roster *recruits, struct directory *directory, struct error *error)
{
    int fd = daemons_ask(LAUNCH_MESSAGE(MUSTER, muster, recruits), directory, error);
    return fd < 0 ? -1 : close(fd);
}

bool daemons_are_up(struct directory *directory)
{
    struct error ignored;
    uint64_t scope;
    if (!find_warm_once(&scope))
        return false;
    int fd = fill_directory(daemon_running(DAEMON_HOME, scope),
                            LAUNCH_MESSAGE(ASK_ROSTER, ask_roster, true), directory, &ignored);
    if (fd >= 0)
        close(fd);
    return directory->fanout > 0;
}

static void pass_environment(Wire__Boot *boot, struct env *env, struct arena *arena)
{
    char **variables = must(env_array(env));
    while (variables[boot->n_environment])
        boot->n_environment++;
    boot->environment =
        must(arena_alloc(arena, (boot->n_environment + 1) * sizeof *boot->environment));
    for (size_t i = 0; i < boot->n_environment; i++)
        boot->environment[i] = (ProtobufCBinaryData){strlen(variables[i]), (uint8_t *)variables[i]};
}

static int order_boot(const struct hosts *hosts, const struct reach *reach, bool may_stay,
                      uint32_t fanout, struct error *error)
{
    Wire__Access access;
    if (daemons_access(&access, error) < 0)
        return -1;
    struct arena arena = {0};
    Wire__Boot boot = WIRE__BOOT__INIT;
    boot.by_srun = reach_uses_srun(reach);
    boot.ssh = (char *)(reach->ssh ? reach->ssh : "");
    boot.fanout = reach_fanout(reach, fanout);
    boot.patience_ms = reach_silence_ms(reach);
    boot.access = &access;
    boot.may_stay = may_stay;
    boot.hosts = must(arena_alloc(&arena, hosts->count * sizeof(char *)));
    for (; boot.n_hosts < hosts->count; boot.n_hosts++)
        boot.hosts[boot.n_hosts] = (char *)hosts->items[boot.n_hosts].name;
    boot.ssh_ports = must(arena_alloc(&arena, hosts->count * sizeof *boot.ssh_ports));
    for (; reach->ports.count && boot.n_ssh_ports < hosts->count; boot.n_ssh_ports++)
        boot.ssh_ports[boot.n_ssh_ports] = reach_ssh_port(reach, boot.hosts[boot.n_ssh_ports]);
    struct env *env = must(env_copy(head_launcher_env()));
    int leash = -1;
    if (!boot.by_srun || slurm_job_plan_steps(&boot, env, &arena, error) == 0) {
        const Wire__Roster *unused;
        pass_environment(&boot, env, &arena);
        leash = ask(choose_daemon(), LAUNCH_MESSAGE(BOOT, boot, &boot), &arena, &unused, error);
    }
    env_destroy(env);
    arena_release(&arena);
    return leash;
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

static int read_reports(struct booting *booting, int leash, struct error *error)
{
    char chunk[REPORT_LONGEST_LINE];
    struct buffer *unread = &booting->unread;
    ssize_t got = read(leash, chunk, sizeof chunk);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        return blame(booting, "-", "this node's rankenvd has gone", error);
    if (got > 0 && buffer_append(unread, chunk, (size_t)got) < 0)
        return error_no_memory(error);
    for (char *end; unread->size && (end = memchr(unread->data, '\n', unread->size));
         buffer_consume(unread, (size_t)(end - unread->data) + 1)) {
        struct report report;
        *end = '\0';
        if (!report_parse(unread->data, &report))
            continue;
        if (report.failed)
            return blame(booting, report.host, report.text, error);
        if (table_remove(&booting->awaited, report.host))
            directory_add(booting->directory, report.host, report.text);
    }
    return 0;
}

static int await_reports(struct booting *booting, int leash, const struct reach *reach,
                         struct error *error)
{
    int64_t patience = reach_start_ms(reach);
    int64_t heard_at = io_now_ms();
    int64_t show_at = heard_at + PROGRESS_AFTER_MS;
    while (booting->awaited.count) {
        struct pollfd readable = {.fd = leash, .events = POLLIN};
        if (poll(&readable, 1, PROGRESS_EVERY_MS / 5) > 0) {
            heard_at = io_now_ms();
            if (read_reports(booting, leash, error) < 0)
                return -1;
        } else if (io_now_ms() - heard_at >= patience) {
            return blame(booting, "-",
                         "no answer in time; if it is only slow, raise --node-timeout", error);
        }
        if (io_now_ms() >= show_at) {
            struct hosts awaited = list_awaited(booting);
            progress_show(&awaited, reach_uses_srun(reach) ? "start, by srun" : "start, by ssh");
            hosts_release(&awaited);
            show_at = io_now_ms() + PROGRESS_EVERY_MS;
        }
    }
    return 0;
}

int daemons_boot(const struct hosts *hosts, const struct reach *reach, bool may_stay,
                 struct directory *directory, struct error *error)
{
    int leash = order_boot(hosts, reach, may_stay, directory->fanout, error);
    if (leash < 0)
        return -1;
    struct booting booting = {.hosts = hosts, .directory = directory};
    for (size_t i = 0; i < hosts->count; i++)
        must_succeed(table_put(&booting.awaited, hosts->items[i].name, &hosts->items[i]));
    int result = await_reports(&booting, leash, reach, error);
    progress_hide();
    table_release(&booting.awaited);
    buffer_release(&booting.unread);
    if (result == 0)
        return leash;
    close(leash);
    return -1;
}
