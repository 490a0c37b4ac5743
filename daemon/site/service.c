/* Starts, reloads and stops the site daemon. Under systemd it takes its sockets from the socket
 * unit and answers the watchdog. Anywhere else it opens them itself. */
#include "daemon/site/service.h"

#include <inttypes.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef HAVE_SYSTEMD
#include <dlfcn.h>
#include <systemd/sd-daemon.h>
#endif

#include "daemon/core/listener.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/maps/store.h"
#include "daemon/net/keyfile.h"
#include "daemon/net/tcp.h"
#include "daemon/net/tree.h"
#include "daemon/site/config.h"
#include "daemon/site/state.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    BACKLOG = 65535,
    FIRST_SYSTEMD_FD = STDERR_FILENO + 1,
    MICROSECONDS_PER_SECOND = 1000000,
};

static struct {
    const char *config_path;
    char state_dir[PATH_MAX];
    char key_file[PATH_MAX];
    uint64_t port; /* 0 until the configuration has been read once */
    char *reload_problem;
} service;

/* systemd */

#ifdef HAVE_SYSTEMD
/* libsystemd is loaded when a site daemon first needs it. Linked in, with its own libraries, it
 * would add a third to the start of every private daemon, which a launch waits for. Returns NULL
 * where it isn't installed. */
static void *systemd_find_function(const char *name)
{
    static void *library;
    if (!library)
        library = dlopen("libsystemd.so.0", RTLD_NOW);
    return library ? dlsym(library, name) : NULL;
}

#define SYSTEMD_FUNCTION(name) ((__typeof__(name) *)systemd_find_function(#name))
#else
#define SYSTEMD_FUNCTION(name) NULL
#endif

static int systemd_socket_count(void)
{
    int (*listen_fds)(int unset_environment) = SYSTEMD_FUNCTION(sd_listen_fds);
    if (!listen_fds)
        return 0;
    int count = listen_fds(1);
    return count < 0 ? 0 : count;
}

static void systemd_notify(const char *state)
{
    int (*notify)(int unset_environment, const char *state) = SYSTEMD_FUNCTION(sd_notify);
    if (notify)
        notify(0, state);
}

static void systemd_answer_watchdog(evutil_socket_t unused, short what, void *arg)
{
    systemd_notify("WATCHDOG=1");
}

/* The answers come from the loop, so that a daemon whose loop hangs is restarted. */
static void systemd_start_watchdog(void)
{
    int (*watchdog_enabled)(int unset_environment, uint64_t *microseconds) =
        SYSTEMD_FUNCTION(sd_watchdog_enabled);
    uint64_t timeout = 0;
    if (!watchdog_enabled || watchdog_enabled(0, &timeout) <= 0)
        return;
    uint64_t half = timeout / 2;
    struct timeval interval = {.tv_sec = (time_t)(half / MICROSECONDS_PER_SECOND),
                               .tv_usec = (suseconds_t)(half % MICROSECONDS_PER_SECOND)};
    struct event *timer =
        check_oom(event_new(node.base, -1, EV_PERSIST, systemd_answer_watchdog, NULL));
    event_add(timer, &interval);
}

/* Configuration */

/* The caller releases `config` and `site_rules` whatever the result. */
static int read_config_folder(const char *path, struct config *config, struct buffer *site_rules,
                              struct error *error)
{
    if (config_read(config, path, error) < 0)
        return -1;
    return config_read_site_rules(path, site_rules, error);
}

static int check_key_file(const struct config *config, struct error *error)
{
    if (!*config->key_file)
        return 0;
    /* keyfile_read takes its path from `node`, so that points to the new file for a moment. */
    struct key key;
    const char *in_use = node.key_file;
    node.key_file = config->key_file;
    int result = keyfile_read(&key, error);
    node.key_file = in_use;
    explicit_bzero(&key, sizeof key);
    return result;
}

/* The key file is checked too, for the two users who can read it. */
int service_check(const char *config_path, struct error *error)
{
    struct config config;
    struct buffer site_rules = {0};
    const struct passwd *account = getpwnam(SITE_USER);
    int result = read_config_folder(config_path, &config, &site_rules, error);
    if (result == 0 && account && (geteuid() == 0 || geteuid() == account->pw_uid)) {
        node.uid = account->pw_uid;
        result = check_key_file(&config, error);
    }
    config_release(&config);
    buffer_release(&site_rules);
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

static void apply_config(const struct config *config, const struct buffer *site_rules)
{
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
    ProtobufCBinaryData rules = message_bytes(site_rules);
    store_set_site_rules(&rules);
}

/* Everything is checked before anything is changed. */
static int load_config(struct error *error)
{
    struct config config;
    struct buffer site_rules = {0};
    int result = -1;
    if (read_config_folder(service.config_path, &config, &site_rules, error) < 0)
        goto out;
    if (check_key_file(&config, error) < 0)
        goto out;
    apply_config(&config, &site_rules);
    result = 0;
out:
    config_release(&config);
    buffer_release(&site_rules);
    return result;
}

static void reload_config(evutil_socket_t unused, short what, void *arg)
{
    struct error error;
    systemd_notify("RELOADING=1");
    free(service.reload_problem);
    service.reload_problem = NULL;
    if (load_config(&error) < 0) {
        error_set(&error, "%s; the old settings stay", error.text);
        service.reload_problem = xstrdup(error.text);
        log_line(LOG_ERR, "%s", error.text);
    } else {
        log_line(LOG_INFO, "reloaded %s", service.config_path);
    }
    systemd_notify("READY=1");
}

const char *service_reload_problem(void)
{
    return service.reload_problem;
}

/* Sockets */

/* Returns 0, or -1 with errno. */
static int listen_for_all_users(int fd, const struct local_address *local)
{
    unlink(SITE_SOCKET);
    if (bind(fd, (const struct sockaddr *)&local->address, local->size) < 0)
        return -1;
    if (chmod(SITE_SOCKET, 0666) < 0)
        return -1;
    return listen(fd, BACKLOG);
}

static int open_local_socket(struct error *error)
{
    struct local_address local = local_address(DAEMON_SITE, 0, 0);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return error_set(error, "can't make a socket: %m");
    if (connect(fd, (struct sockaddr *)&local.address, local.size) == 0) {
        error_set(error, "another daemon listens on " SITE_SOCKET);
        goto fail;
    }
    if (listen_for_all_users(fd, &local) < 0) {
        error_set(error, "can't listen on " SITE_SOCKET ": %m");
        error_set_hint(error, "start rankenvd.socket, or create " SITE_RUN_FOLDER
                              " for the user " SITE_USER);
        goto fail;
    }
    listener_start_local(fd);
    return 0;
fail:
    close(fd);
    return -1;
}

/* Returns whether the socket for this node's processes was among them. */
static bool adopt_systemd_sockets(void)
{
    bool has_local = false;
    int count = systemd_socket_count();
    for (int fd = FIRST_SYSTEMD_FD; fd < FIRST_SYSTEMD_FD + count; fd++) {
        int family = AF_UNSPEC;
        socklen_t size = sizeof family;
        getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size);
        if (family == AF_UNIX) {
            listener_start_local(fd);
            has_local = true;
        } else {
            tcp_adopt(fd);
        }
    }
    return has_local;
}

static int open_sockets(struct error *error)
{
    bool has_local = adopt_systemd_sockets();
    if (!tcp_port() && tcp_open((uint32_t)service.port, (uint32_t)service.port, error) < 0)
        return -1;
    if (tcp_port() != service.port)
        log_line(LOG_WARNING, "using port %u of the socket unit, not %" PRIu64 " of %s", tcp_port(),
                 service.port, service.config_path);
    return has_local ? 0 : open_local_socket(error);
}

/* Running */

/* Its sender sees the connection close, as if the daemon had already gone, and can ask the next. */
static void ignore_request(struct request *request)
{
}

/* A publish that reached the disk unanswered would leave a map that nobody has the ticket of. So
 * the changes under way are finished and answered, and no new ones are taken. */
static void stop_service(void)
{
    systemd_notify("STOPPING=1");
    node.handle_request = ignore_request;
    state_flush();
}

int service_run(const char *config_path, struct error *error)
{
    if (geteuid() == 0) {
        error_set(error, "the site daemon doesn't run as root");
        return error_set_hint(error, "run it as the user " SITE_USER);
    }
    /* Its memory holds every user's values. */
    prctl(PR_SET_DUMPABLE, 0);
    umask(077);
    node_init(DAEMON_SITE, 0);
    service.config_path = config_path;
    struct event *hangup = check_oom(evsignal_new(node.base, SIGHUP, reload_config, NULL));
    evsignal_add(hangup, NULL);

    if (load_config(error) < 0)
        return -1;
    if (state_open(service.state_dir, error) < 0)
        return -1;
    if (open_sockets(error) < 0)
        return -1;
    log_line(LOG_INFO, "rankenvd " RANKENV_VERSION " serves %" PRIu64 " maps on port %u",
             quota_total(RESOURCE_MAPS), tcp_port());
    systemd_start_watchdog();
    systemd_notify("READY=1");
    node_run();
    stop_service();
    return 0;
}
