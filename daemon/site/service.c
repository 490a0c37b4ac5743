#include "daemon/site/service.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/core/listener.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/health.h"
#include "daemon/net/keyfile.h"
#include "daemon/net/tcp.h"
#include "daemon/net/tree.h"
#include "daemon/site/config.h"
#include "daemon/site/state.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

#ifdef HAVE_SYSTEMD
#include <dlfcn.h>
#include <systemd/sd-daemon.h>

#include "proto/util/program.h"

/* Loaded when a site daemon first needs it: with its own libraries it would add a third to the
 * start of every private daemon, which a launch waits for. NULL where it isn't installed. */
static void *find(const char *name)
{
    static void *library;
    if (!library)
        library = dlopen("libsystemd.so.0", RTLD_NOW);
    return library ? dlsym(library, name) : NULL;
}

#define SYSTEMD(function, ...)                                                                     \
    (find(#function) ? ((__typeof__(function) *)find(#function))(__VA_ARGS__) : 0)

int systemd_sockets(void)
{
    int count = SYSTEMD(sd_listen_fds, 1);
    return count < 0 ? 0 : count;
}

void systemd_tell(const char *state)
{
    (void)SYSTEMD(sd_notify, 0, state);
}

static void answer_watchdog(evutil_socket_t unused, short what, void *arg)
{
    systemd_tell("WATCHDOG=1");
}

void systemd_start_watchdog(void)
{
    uint64_t microseconds = 0;
    if (SYSTEMD(sd_watchdog_enabled, 0, &microseconds) <= 0)
        return;
    microseconds /= 2;
    struct timeval interval = {(time_t)(microseconds / 1000000),
                               (suseconds_t)(microseconds % 1000000)};
    event_add(check_oom(event_new(node.base, -1, EV_PERSIST, answer_watchdog, NULL)), &interval);
}
#else
int systemd_sockets(void)
{
    return 0;
}

void systemd_tell(const char *state)
{
}

void systemd_start_watchdog(void)
{
}
#endif

enum {
    BACKLOG = 65535
};

struct setup {
    struct config config;
    struct buffer rules;
};

static struct service {
    const char *config_path;
    char state_dir[PATH_MAX];
    char key_file[PATH_MAX];
    uint64_t port;
} service;

static int read_setup(struct setup *setup, const char *path, struct error *error)
{
    setup->rules = (struct buffer){0};
    return config_read(&setup->config, path, error) < 0
               ? -1
               : config_read_site_rules(path, &setup->rules, error);
}

static void release_setup(struct setup *setup)
{
    config_release(&setup->config);
    buffer_release(&setup->rules);
}

int service_check(const char *config_path, struct error *error)
{
    struct setup setup;
    int result = read_setup(&setup, config_path, error);
    release_setup(&setup);
    return result;
}

static int check_key_file(const struct config *config, struct error *error)
{
    struct key key;
    const char *in_use = node.key_file;
    node.key_file = config->key_file;
    int result = *config->key_file ? keyfile_read(&key, error) : 0;
    node.key_file = in_use;
    explicit_bzero(&key, sizeof key);
    return result;
}

static void set_peers(const struct config *config)
{
    struct tree_member *members = xcalloc(config->peers.count, sizeof *members);
    for (size_t i = 0; i < config->peers.count; i++)
        members[i].host = config->peers.items[i].name;
    tree_set_members(members, config->peers.count, config->fanout);
    free(members);
    if (!tree_has(node.host))
        log_line(LOG_WARNING,
                 "%s is not among the peers, so other site daemons won't fetch its maps",
                 node.host);
}

/* Everything is checked before anything is changed. */
static int configure(struct error *error)
{
    struct setup setup;
    const struct config *config = &setup.config;
    if (read_setup(&setup, service.config_path, error) < 0 || check_key_file(config, error) < 0) {
        release_setup(&setup);
        return -1;
    }
    if (!service.port) {
        service.port = config->port;
        text_copy(service.state_dir, sizeof service.state_dir, config->state_dir);
    } else if (service.port != config->port || strcmp(service.state_dir, config->state_dir) != 0) {
        log_line(LOG_WARNING, "a new port or state_dir takes effect only at a restart");
    }
    text_copy(service.key_file, sizeof service.key_file, config->key_file);
    node.key_file = *service.key_file ? service.key_file : NULL;
    for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
        quota_set(resource, config->quotas[resource]);
    set_peers(config);
    ProtobufCBinaryData rules = message_bytes(&setup.rules);
    store_set_site_rules(&rules);
    release_setup(&setup);
    return 0;
}

static void reload(evutil_socket_t unused, short what, void *arg)
{
    struct error error;
    systemd_tell("RELOADING=1");
    bool done = configure(&error) == 0;
    if (done)
        error_set(&error, "reloaded %s", service.config_path);
    else
        error_set(&error, "%s; the old settings stay", error.text);
    health_set_problem(PROBLEM_CONFIGURATION, done ? NULL : error.text);
    log_line(done ? LOG_INFO : LOG_ERR, "%s", error.text);
    systemd_tell("READY=1");
}

static int open_local(struct error *error)
{
    struct local_address local = local_address(DAEMON_SITE, 0, 0);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_set(error, "can't make a socket: %m");
    if (connect(fd, (struct sockaddr *)&local.address, local.size) == 0) {
        close(fd);
        return error_set(error, "another daemon listens on " SITE_SOCKET);
    }
    unlink(SITE_SOCKET);
    if (bind(fd, (struct sockaddr *)&local.address, local.size) < 0 ||
        chmod(SITE_SOCKET, 0666) < 0 || listen(fd, BACKLOG) < 0) {
        error_set(error, "can't listen on " SITE_SOCKET
                         ": %m; start rankenvd.socket, or create " SITE_RUN_FOLDER
                         " for the user " SITE_USER);
        close(fd);
        return -1;
    }
    listener_start_local(fd);
    return 0;
}

static int open_sockets(struct error *error)
{
    bool has_local = false;
    int passed = systemd_sockets();
    for (int fd = STDERR_FILENO + 1; fd <= STDERR_FILENO + passed; fd++) {
        int family = AF_UNSPEC;
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
        has_local |= family == AF_UNIX;
        (family == AF_UNIX ? listener_start_local : tcp_adopt)(fd);
    }
    if (!tcp_port() && tcp_open((uint32_t)service.port, (uint32_t)service.port, error) < 0)
        return -1;
    if (tcp_port() != service.port)
        log_line(LOG_WARNING, "using port %u of the socket unit, not %" PRIu64 " of %s", tcp_port(),
                 service.port, service.config_path);
    return has_local ? 0 : open_local(error);
}

int service_run(const char *config_path, struct error *error)
{
    if (geteuid() == 0)
        return error_set(error,
                         "the site daemon doesn't run as root; run it as the user " SITE_USER);
    /* Its memory holds every user's values. */
    prctl(PR_SET_DUMPABLE, 0);
    umask(077);
    node_init(DAEMON_SITE, 0);
    service.config_path = config_path;
    evsignal_add(check_oom(evsignal_new(node.base, SIGHUP, reload, NULL)), NULL);
    if (configure(error) < 0 || state_open(service.state_dir, error) < 0 || open_sockets(error) < 0)
        return -1;
    log_line(LOG_INFO, "rankenvd " RANKENV_VERSION " serves %" PRIu64 " maps on port %u",
             quota_total(RESOURCE_MAPS), tcp_port());
    systemd_start_watchdog();
    systemd_tell("READY=1");
    node_run();
    systemd_tell("STOPPING=1");
    return 0;
}
