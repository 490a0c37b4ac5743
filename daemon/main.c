/* rankenvd: reads its command line and starts in one of its modes. */
#include <stdio.h>
#include <string.h>

#include "daemon/core/listener.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/dispatch.h"
#include "daemon/launch/control.h"
#include "daemon/site/service.h"
#include "proto/util/install.h"
#include "proto/util/rlimits.h"
#include "proto/util/text.h"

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

static int setup_private(enum daemon_kind kind, char **args, struct error *error)
{
    int listening = 0;
    socklen_t size = sizeof listening;
    int64_t scope = text_number(args[0], INT64_MAX);
    if (scope < 0 || args[1] ||
        getsockopt(LOCAL_LISTENER_FD, SOL_SOCKET, SO_ACCEPTCONN, &listening, &size) < 0 ||
        !listening)
        return error_set(error, "rankenv starts private daemons by itself; see rankenvd --help");
    rlimits_raise_propagated();
    node_init(kind, (uint64_t)scope);
    listener_start_local(LOCAL_LISTENER_FD);
    return 0;
}

static int run_site(char **args, struct error *error)
{
    const char *path = SITE_CONFIG_FOLDER "/rankenvd.conf";
    bool site = false;
    bool check = false;
    for (; *args; args++) {
        if (strcmp(*args, "--site") == 0)
            site = true;
        else if (strcmp(*args, "--check-config") == 0)
            check = true;
        else if (text_after(*args, "--config="))
            path = text_after(*args, "--config=");
        else if (strcmp(*args, "--config") == 0 && args[1])
            path = *++args;
        else
            return error_set(error, "unknown or incomplete option '%s'; see rankenvd --help",
                             *args);
    }
    if (!check)
        return site ? service_run(path, error)
                    : error_set(error, "no mode given; see rankenvd --help");
    if (service_check(path, error) < 0)
        return -1;
    printf("%s is good\n", path);
    return 0;
}

static int run(char **args, struct error *error)
{
    const char *mode = args[0] ? args[0] : "";
    int result;
    if (strcmp(mode, "--home") == 0)
        result = setup_private(DAEMON_HOME, args + 1, error);
    else if (strcmp(mode, "--cache") == 0)
        result = setup_private(DAEMON_CACHE, args + 1, error);
    else if (strcmp(mode, "--node") == 0)
        result = launch_node_setup(args + 1, error);
    else
        return run_site(args, error);
    if (result == 0)
        node_run();
    return result;
}

int main(int argc, char **argv)
{
    struct error error;
    char **args = argv + (argc > 0);
    if (args[0] && text_is_one_of(args[0], (const char *[]){"--help", "-h", NULL}))
        return puts(help) < 0;
    if (args[0] && strcmp(args[0], "--version") == 0)
        return puts("rankenvd " RANKENV_VERSION) < 0;
    node.handle_request = dispatch;
    if (run(args, &error) == 0)
        return 0;
    log_line(LOG_ERR, "%s", error.text);
    return EXIT_OWN_FAILURE;
}
