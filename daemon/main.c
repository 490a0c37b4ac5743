/* rankenvd: reads its command line and starts in one of its modes. Admins use --site. The modes
 * --home, --cache and --node are not in the help, because only rankenv starts those daemons. */
#include <openssl/crypto.h>
#include <stdio.h>
#include <string.h>

#include "daemon/core/listener.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/dispatch.h"
#include "daemon/launch/remote_daemon.h"
#include "daemon/site/service.h"
#include "proto/util/install.h"
#include "proto/util/rlimits.h"
#include "proto/util/text.h"

#define HELP_HINT "see rankenvd --help"

static const char help[] =
    "Usage: rankenvd --site [--config FILE]\n"
    "       rankenvd --check-config [--config FILE]\n"
    "\n"
    "The daemon that holds rankenv's maps and serves them to the ranks of its node.\n"
    "rankenv starts a private one whenever it needs one; only admins run it by hand.\n"
    "\n"
    "  --site          serve all users, in the foreground; SIGHUP reloads\n"
    "  --check-config  check the configuration and the site maps, and exit\n"
    "  --config FILE   in place of /etc/rankenv/rankenvd.conf\n"
    "  --help, --version";

static bool is_listening_socket(int fd)
{
    int listening = 0;
    socklen_t size = sizeof listening;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) < 0)
        return false;
    return listening;
}

/* The one argument is the daemon's scope. Whoever starts it has already bound its socket. */
static int run_private_daemon(enum daemon_kind kind, char **args, struct error *error)
{
    int64_t scope = text_number(args[0], INT64_MAX);
    if (scope < 0 || args[1] || !is_listening_socket(LOCAL_LISTENER_FD)) {
        error_set(error, "rankenv starts private daemons by itself");
        return error_set_hint(error, HELP_HINT);
    }
    rlimits_raise_propagated();
    node_init(kind, (uint64_t)scope);
    listener_start_local(LOCAL_LISTENER_FD);
    node_run();
    return 0;
}

static int run_launch_daemon(char **args, struct error *error)
{
    int result = remote_daemon_setup(args, error);
    if (result == 0)
        node_run();
    return result;
}

static int run_site_command(char **args, struct error *error)
{
    const char *path = SITE_CONFIG_FOLDER "/rankenvd.conf";
    bool site = false;
    bool check = false;
    for (; *args; args++) {
        if (strcmp(*args, "--site") == 0) {
            site = true;
        } else if (strcmp(*args, "--check-config") == 0) {
            check = true;
        } else if (text_after(*args, "--config=")) {
            path = text_after(*args, "--config=");
        } else if (strcmp(*args, "--config") == 0 && args[1]) {
            path = *++args;
        } else {
            error_set(error, "unknown or incomplete option '%s'", *args);
            return error_set_hint(error, HELP_HINT);
        }
    }
    if (check) {
        if (service_check(path, error) < 0)
            return -1;
        printf("%s is good\n", path);
        return 0;
    }
    if (!site) {
        error_set(error, "no mode given");
        return error_set_hint(error, HELP_HINT);
    }
    return service_run(path, error);
}

int main(int argc, char **argv)
{
    char **args = argc > 0 ? argv + 1 : argv;
    const char *mode = args[0] ? args[0] : "";
    if (strcmp(mode, "--help") == 0 || strcmp(mode, "-h") == 0)
        return puts(help) < 0;
    if (strcmp(mode, "--version") == 0)
        return puts("rankenvd " RANKENV_VERSION) < 0;

#ifdef RANKENV_BUNDLED
    /* $OPENSSL_CONF is written for the system's OpenSSL, and may name modules that ours lacks. */
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
#endif
    struct error error;
    int result;
    node.handle_request = dispatch;
    if (strcmp(mode, "--home") == 0)
        result = run_private_daemon(DAEMON_HOME, args + 1, &error);
    else if (strcmp(mode, "--cache") == 0)
        result = run_private_daemon(DAEMON_CACHE, args + 1, &error);
    else if (strcmp(mode, "--node") == 0)
        result = run_launch_daemon(args + 1, &error);
    else
        result = run_site_command(args, &error);
    if (result == 0)
        return 0;
    log_line(LOG_ERR, "%s", error.text);
    return EXIT_OWN_FAILURE;
}
