/* A node goes through what a rank would, one step at a time: its daemon, a TCP connection to the
 * head, and the fetch. The daemon races the head's addresses and says nothing of those that lose,
 * so each address is also tried here. */
#include "client/cli/doctor/transport_check.h"

#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/interrupt.h"
#include "client/cli/name_service.h"
#include "client/cli/report.h"
#include "client/inject/publish.h"
#include "client/rpc/dvm.h"
#include "client/rpc/settings.h"
#include "proto/util/exec.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

enum {
    CONNECT_TIMEOUT_MS = 3000,                /* long enough for a lost SYN to be sent again */
    CONNECT_TIMEOUT_IF_REACHED_MS = 500,      /* the same, once some address has answered */
    MAX_ATTEMPTS = CONTACT_MAX_ADDRESSES + 1, /* and one for the head's name */
};

static const struct {
    const char *check;
    const char *daemon; /* the RANKENV_DAEMON and RANKENV_AUTH that select it */
    const char *auth;
    const char *description;
} transports[TRIAL_TRANSPORT_COUNT] = {
    [TRIAL_MUNGE] = {"munge", "private", "munge", "over tcp, with MUNGE"},
    [TRIAL_KEY] = {"key", "private", "key", "over tcp, with the key file"},
    [TRIAL_SITE] = {"site", "site", "auto", "from the site daemon"},
};

/* Connections to the head's addresses. */
struct connect_attempts {
    size_t count;
    struct pollfd fds[MAX_ATTEMPTS]; /* -1 unless it is in progress */
    const char *names[MAX_ATTEMPTS];
    int causes[MAX_ATTEMPTS]; /* an errno, or 0 once connected */
};

static bool is_published(const struct doctor *doctor, enum trial_transport transport)
{
    return *doctor->trial_maps[transport].ticket != '\0';
}

static int publish_trial_map(struct doctor *doctor, enum trial_transport transport,
                             struct error *error)
{
    struct arena arena = {0};
    struct map_handle *handle = &doctor->trial_maps[transport];
    struct map *map = check_oom(map_create());
    struct env *env = check_oom(env_copy(doctor->env));
    struct publication publication = {.held = true, .transport = WIRE__TRANSPORT__TRANSPORT_TCP};
    env_set(env, "RANKENV_DAEMON", transports[transport].daemon);
    env_set(env, "RANKENV_AUTH", transports[transport].auth);
    const Wire__Summary *summary =
        maps_publish(&handle->daemon, map, &publication, env, &arena, error);
    if (summary)
        text_copy(handle->ticket, sizeof handle->ticket, summary->ticket);
    env_destroy(env);
    map_destroy(map);
    arena_release(&arena);
    return summary ? 0 : -1;
}

/* Returns the daemon that published this trial map, or a zeroed contact if none did. */
static struct contact origin_of(const struct doctor *doctor, enum trial_transport transport)
{
    struct error unused;
    struct ticket ticket;
    if (ticket_parse(doctor->trial_maps[transport].ticket, &ticket, &unused) < 0)
        return (struct contact){0};
    return ticket.origin;
}

static bool munge_is_installed(const struct doctor *doctor)
{
    char path[PATH_MAX];
    struct error unused;
    return exec_find("munge", env_get(doctor->env, "PATH"), path, &unused) == 0 ||
           access("/run/munge", F_OK) == 0;
}

static void check_munge(struct doctor *doctor, Wire__Auth wanted)
{
    struct error error;
    struct findings *findings = &doctor->findings;
    if (wanted == WIRE__AUTH__AUTH_KEY) {
        findings_add(findings, FINDING_SKIPPED, "munge", "RANKENV_AUTH is key");
        return;
    }
    if (publish_trial_map(doctor, TRIAL_MUNGE, &error) == 0)
        findings_add(findings, FINDING_OK, "munge", "munged gives credentials");
    else if (wanted == WIRE__AUTH__AUTH_AUTO && !munge_is_installed(doctor))
        findings_add(findings, FINDING_SKIPPED, "munge",
                     "MUNGE isn't installed, so the key file is used");
    else
        findings_add(findings, FINDING_FAILED, "munge", "%s", error.text);
}

static void find_key_file(char path[PATH_MAX])
{
    char *home = name_service_home(geteuid());
    local_key_path(home, path);
    free(home);
}

static void check_key(struct doctor *doctor, Wire__Auth wanted)
{
    struct error error;
    struct findings *findings = &doctor->findings;
    char path[PATH_MAX];
    if (wanted == WIRE__AUTH__AUTH_MUNGE) {
        findings_add(findings, FINDING_SKIPPED, "key", "RANKENV_AUTH is munge");
        return;
    }
    find_key_file(path);
    bool existed = access(path, F_OK) == 0;
    if (publish_trial_map(doctor, TRIAL_KEY, &error) < 0) {
        /* A home that can't be written matters only where the key is needed. */
        bool needed = existed || !is_published(doctor, TRIAL_MUNGE);
        if (!error.hint_length)
            error_set_hint(&error, "make your home folder writable, or use MUNGE");
        findings_add(findings, needed ? FINDING_FAILED : FINDING_WARNING, "key", "%s", error.text);
        return;
    }
    if (existed) {
        findings_add(findings, FINDING_OK, "key", "%s is yours alone", path);
        return;
    }
    interrupt_defer();
    struct contact origin = origin_of(doctor, TRIAL_KEY);
    text_copy(doctor->new_key, sizeof doctor->new_key, origin.key);
    findings_add(findings, FINDING_OK, "key", "%s can be made when it is needed", path);
}

bool transport_check_publish(struct doctor *doctor, bool use_site)
{
    struct error error;
    Wire__Reach wanted = WIRE__REACH__INIT;
    settings_reach(doctor->env, &wanted, &error); /* the settings have been checked already */
    check_munge(doctor, wanted.auth);
    check_key(doctor, wanted.auth);
    bool has_munge = is_published(doctor, TRIAL_MUNGE);
    bool has_key = is_published(doctor, TRIAL_KEY);
    /* Otherwise each later map would wait for a munged that hangs. */
    if (has_key && !has_munge)
        env_set(doctor->env, "RANKENV_AUTH", "key");
    if (use_site && publish_trial_map(doctor, TRIAL_SITE, &error) < 0)
        findings_add(&doctor->findings, FINDING_FAILED, "site", "%s", error.text);
    return has_munge || has_key || is_published(doctor, TRIAL_SITE);
}

/* That a DVM runs doesn't show that a map can go through it. Only a receipt does. */
static const char *describe_usual_transport(const struct doctor *doctor)
{
    if (doctor->used_pmix)
        return "pmix, as a PRRTE DVM of yours runs, and over tcp to nodes outside it";
    if (dvm_transport(WIRE__TRANSPORT__TRANSPORT_AUTO, doctor->env) !=
        WIRE__TRANSPORT__TRANSPORT_TCP)
        return "tcp, between private daemons; a PRRTE DVM of yours runs, but no map was seen to go "
               "through it";
    if (is_published(doctor, TRIAL_SITE))
        return "tcp, between site daemons";
    return "tcp, between private daemons";
}

void transport_check_report(struct doctor *doctor)
{
    findings_add(&doctor->findings, FINDING_OK, "transport", "maps travel over %s",
                 describe_usual_transport(doctor));
}

/* Another rankenv may have begun to use the new key meanwhile. In doubt, it is in use. */
static bool key_is_in_use(const char *fingerprint)
{
    struct error error;
    struct arena arena = {0};
    const Wire__Listing *listing = maps_list(&arena, &error);
    bool used = !listing;
    for (size_t i = 0; listing && i < listing->n_maps; i++)
        if (strcmp(report_ticket(listing->maps[i]).origin.key, fingerprint) == 0)
            used = true;
    arena_release(&arena);
    return used;
}

void transport_check_clean_up(struct doctor *doctor)
{
    struct error unused;
    struct arena arena = {0};
    for (size_t i = 0; i < TRIAL_TRANSPORT_COUNT; i++) {
        struct map_handle *handle = &doctor->trial_maps[i];
        if (*handle->ticket)
            maps_withdraw(handle, &arena, &unused);
        daemon_close(&handle->daemon);
    }
    arena_release(&arena);
    if (*doctor->new_key && !key_is_in_use(doctor->new_key)) {
        char path[PATH_MAX];
        find_key_file(path);
        unlink(path);
    }
}

/* Returns 0 if it has connected at once, or an errno. *fd is set if a socket was made. */
static int start_connecting(const char *address, uint16_t port, int *fd)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    const struct sockaddr *target;
    socklen_t size;
    if (inet_pton(AF_INET, address, &v4.sin_addr) == 1) {
        target = (const struct sockaddr *)&v4;
        size = sizeof v4;
    } else if (inet_pton(AF_INET6, address, &v6.sin6_addr) == 1) {
        target = (const struct sockaddr *)&v6;
        size = sizeof v6;
    } else {
        return EHOSTUNREACH;
    }
    *fd = socket(target->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*fd < 0 || connect(*fd, target, size) < 0)
        return errno;
    return 0;
}

static void close_attempt(struct pollfd *attempt)
{
    if (attempt->fd >= 0)
        close(attempt->fd);
    attempt->fd = -1;
}

/* `name` is what the user is shown. `address` is numeric, or NULL if the name has none. */
static void add_attempt(struct connect_attempts *attempts, const char *name, const char *address,
                        uint16_t port)
{
    size_t index = attempts->count++;
    struct pollfd *attempt = &attempts->fds[index];
    *attempt = (struct pollfd){.fd = -1, .events = POLLOUT};
    int cause = address ? start_connecting(address, port, &attempt->fd) : EHOSTUNREACH;
    if (cause == EINPROGRESS)
        cause = ETIMEDOUT; /* unless an answer comes */
    else
        close_attempt(attempt);
    attempts->names[index] = name;
    attempts->causes[index] = cause;
}

/* Waits for the attempts and closes them. Returns whether any connected. */
static bool await_attempts(struct connect_attempts *attempts)
{
    int64_t began = io_now_ms();
    int64_t left_ms = 0;
    bool connected = false;
    bool pending = true;
    while (pending && left_ms >= 0) {
        poll(attempts->fds, attempts->count, (int)left_ms);
        pending = false;
        for (size_t i = 0; i < attempts->count; i++) {
            struct pollfd *attempt = &attempts->fds[i];
            if (attempt->revents) {
                socklen_t size = sizeof attempts->causes[i];
                getsockopt(attempt->fd, SOL_SOCKET, SO_ERROR, &attempts->causes[i], &size);
                close_attempt(attempt);
            }
            connected |= attempts->causes[i] == 0;
            pending |= attempt->fd >= 0;
        }
        int64_t timeout_ms = connected ? CONNECT_TIMEOUT_IF_REACHED_MS : CONNECT_TIMEOUT_MS;
        left_ms = began + timeout_ms - io_now_ms();
    }
    for (size_t i = 0; i < attempts->count; i++)
        close_attempt(&attempts->fds[i]);
    return connected;
}

static void list_attempts(const struct connect_attempts *attempts, struct buffer *reached,
                          struct buffer *missed)
{
    for (size_t i = 0; i < attempts->count; i++) {
        const char *name = attempts->names[i];
        int cause = attempts->causes[i];
        if (cause)
            buffer_format(missed, "%s%s (%s)", missed->size ? ", " : "", name, strerror(cause));
        else
            buffer_format(reached, "%s%s", reached->size ? ", " : "", name);
    }
}

/* Returns whether any address of the head takes a connection from here. */
static bool check_network(struct doctor *doctor, const struct contact *head)
{
    struct connect_attempts attempts = {0};
    for (size_t i = 0; i < head->address_count; i++)
        add_attempt(&attempts, head->addresses[i], head->addresses[i], head->port);
    bool connected = await_attempts(&attempts);
    /* The name is looked up last, as the daemon does it. */
    if (!connected) {
        char *address = name_service_address(head->host);
        add_attempt(&attempts, head->host, address, head->port);
        free(address);
        connected = await_attempts(&attempts);
    }

    struct buffer reached = {0};
    struct buffer missed = {0};
    list_attempts(&attempts, &reached, &missed);
    if (connected)
        findings_add(&doctor->findings, FINDING_OK, "network", "reaches %s at %s%s%s", head->host,
                     buffer_text(&reached), missed.size ? ", though not at " : "",
                     buffer_text(&missed));
    else
        findings_add(&doctor->findings, FINDING_FAILED, "network",
                     "can't reach TCP port %u of %s at %s; have some ports opened in its firewall "
                     "and set RANKENV_PORTS=FIRST-LAST, or under a PRRTE DVM use --transport pmix",
                     head->port, head->host, buffer_text(&missed));
    buffer_release(&reached);
    buffer_release(&missed);
    return connected;
}

/* Returns whether the map came. Where the head published none, there is no finding. */
static bool fetch_trial_map(struct doctor *doctor, char **tickets, enum trial_transport transport,
                            enum finding_level failure_level)
{
    struct error error;
    struct arena arena = {0};
    struct map_handle handle;
    const char *check = transports[transport].check;
    if (!ticket_has_prefix(tickets[transport]))
        return false;
    bool fetched = false;
    if (maps_open(&handle, tickets[transport], doctor->env, &error) == 0)
        fetched = maps_fetch(&handle, &arena, &error) != NULL;
    daemon_close(&handle.daemon);
    arena_release(&arena);
    if (fetched)
        findings_add(&doctor->findings, FINDING_OK, check, "got a map %s",
                     transports[transport].description);
    else
        findings_add(&doctor->findings, failure_level, check, "%s", error.text);
    return fetched;
}

static void fetch_from_private_daemon(struct doctor *doctor, char **tickets)
{
    struct error unused;
    struct ticket ticket;
    const char *either =
        ticket_has_prefix(tickets[TRIAL_MUNGE]) ? tickets[TRIAL_MUNGE] : tickets[TRIAL_KEY];
    if (ticket_parse(either, &ticket, &unused) < 0)
        return;
    struct daemon daemon = daemon_for_ticket(&ticket, doctor->env);
    if (!checks_private_daemon(doctor, &daemon))
        goto out;
    if (!check_network(doctor, &ticket.origin))
        goto out;
    bool has_munge = fetch_trial_map(doctor, tickets, TRIAL_MUNGE, FINDING_FAILED);
    fetch_trial_map(doctor, tickets, TRIAL_KEY, has_munge ? FINDING_WARNING : FINDING_FAILED);
out:
    daemon_close(&daemon);
}

void transport_check_fetch(struct doctor *doctor, char **tickets)
{
    fetch_from_private_daemon(doctor, tickets);
    if (!ticket_has_prefix(tickets[TRIAL_SITE]))
        return;
    if (checks_has_site_service() && !checks_site_daemon(doctor))
        return;
    fetch_trial_map(doctor, tickets, TRIAL_SITE, FINDING_FAILED);
}
