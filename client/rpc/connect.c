/* The caller binds the daemon's socket and hands it over, so nobody waits for its start.
 *
 * The daemon must keep none of the caller's descriptors, nor its session. The caller may be a rank,
 * and a launcher waits for its rank's pipes to close and may then kill the rank's process group. */
#include "client/rpc/connect.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/util/install.h"
#include "proto/util/io.h"
#include "proto/util/process.h"
#include "proto/util/text.h"
#include "proto/wire/step_tree.h"

enum {
    BACKLOG = 65535,
    /* How long connect may wait while the daemon's backlog is full. */
    CONNECT_TIMEOUT_SECONDS = 5,
    /* How long a name may be bound without listening before it counts as someone else's. */
    BIND_TIMEOUT_MS = 500,
    BIND_RETRY_MS = 2,
    /* From here up, a descriptor is clear of those that are set up for the daemon. */
    FIRST_SPARE_FD = 10,
    MAX_VARIABLES = 3 + COUNT_OF(((const char *[]){STEP_TREE_VARIABLES})),
};

struct daemon_exec {
    char **argv;
    char **envp;
    const char *log; /* the file for its stderr, or NULL */
    int listener;
    volatile int cause; /* the errno if it didn't start; written by the child of vfork */
};

/* Runs in the child of vfork. It sets up what the daemon is to inherit, spawns it, and exits so
 * that the daemon is an orphan. It shares the caller's memory, so nothing here allocates. */
static _Noreturn void spawn_and_exit(struct daemon_exec *start)
{
    pid_t daemon;
    setsid();
    process_reset_signals_and_cpus();
    int listener = fcntl(start->listener, F_DUPFD, FIRST_SPARE_FD);
    umask(077);
    int null = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    if (start->log)
        dup2(open(start->log, O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
    dup2(listener, LOCAL_LISTENER_FD);
    process_close_from(LOCAL_LISTENER_FD + 1);
    if (chdir("/") < 0)
        start->cause = errno;
    else
        start->cause = posix_spawn(&daemon, start->argv[0], NULL, NULL, start->argv, start->envp);
    _exit(0);
}

/* Like process_fork_detached, but with vfork, since a cold launch waits for this and the caller may
 * be large. */
// NOLINTBEGIN(clang-analyzer-*vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
static void start_detached(struct daemon_exec *start)
{
    sigset_t all;
    sigset_t before;
    /* The caller's handlers must not run in a process that has its memory. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t intermediate = vfork();
    if (intermediate == 0)
        spawn_and_exit(start);
    if (intermediate < 0)
        start->cause = errno;
    else
        waitpid(intermediate, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
// NOLINTEND(clang-analyzer-*vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)

/* Appends the entries of our own environment that a cache needs to find its parent. */
static void add_tree_variables(char **envp)
{
    static const char *const names[] = {STEP_TREE_VARIABLES};
    while (*envp)
        envp++;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char *value = getenv(names[i]);
        if (value)
            *envp++ = value - strlen(names[i]) - 1; /* getenv points into the entry */
    }
}

/* The caller still has to close `listener`. */
static int start_daemon(enum daemon_kind kind, uint64_t scope, int listener, struct error *error)
{
    char path[PATH_MAX];
    char home[PATH_MAX];
    char scope_text[24];
    char linger[64];
    if (install_path(kind == DAEMON_PLACE ? INSTALL_PLACE : INSTALL_DAEMON, path, error) < 0)
        return -1;
    const char *home_folder = getenv("HOME");
    snprintf(home, sizeof home, "HOME=%s", home_folder ? home_folder : "/");
    snprintf(scope_text, sizeof scope_text, "%" PRIu64, scope);
    const char *linger_ms = getenv(LOCAL_LINGER_VARIABLE);
    snprintf(linger, sizeof linger, LOCAL_LINGER_VARIABLE "=%s", linger_ms ? linger_ms : "");
    struct daemon_exec start = {
        .argv = (char *[]){path, kind == DAEMON_HOME ? "--home" : "--cache", scope_text, NULL},
        .envp =
            (char * [MAX_VARIABLES + 1]){home, "PATH=/usr/local/bin:/usr/bin:/bin", linger, NULL},
        .log = getenv("RANKENV_LOG"),
        .listener = listener};
    if (kind == DAEMON_PLACE)
        start.argv[1] = NULL;
    if (kind == DAEMON_CACHE)
        add_tree_variables(start.envp);
    start_detached(&start);
    if (start.cause) {
        error_set(error, "can't start %s (%s)", path, strerror(start.cause));
        return error_set_hint(error, "install rankenv at the same path on every node");
    }
    return 0;
}

/* A private daemon must be the user's own. The site daemon must be the owner of its folder, which
 * only root can make, or root itself, as when systemd holds the socket. */
static bool is_trusted(int fd, enum daemon_kind kind)
{
    struct ucred peer;
    struct stat folder;
    if (local_peer(fd, &peer) < 0)
        return false;
    if (kind != DAEMON_SITE)
        return peer.uid == geteuid();
    return peer.uid == 0 || (lstat(SITE_RUN_FOLDER, &folder) == 0 && folder.st_uid == peer.uid);
}

static int new_socket(void)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0)
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO,
                   &(struct timeval){.tv_sec = CONNECT_TIMEOUT_SECONDS}, sizeof(struct timeval));
    return fd;
}

/* Tries the daemon's names from `first` up to before `end`. Most have no listener, and a socket
 * that was refused is used again for the next. */
static int connect_among(enum daemon_kind kind, uint64_t scope, int first, int end)
{
    int fd = -1;
    int cause = 0;
    for (int choice = first; choice < end; choice++) {
        struct local_address local = local_address(kind, scope, choice);
        if (fd < 0)
            fd = new_socket();
        if (fd < 0)
            return -1;
        if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&local.address, local.size)) < 0) {
            cause = errno;
            continue;
        }
        if (is_trusted(fd, kind))
            return fd;
        cause = EPERM;
        close(fd);
        fd = -1;
    }
    if (fd >= 0)
        close(fd);
    errno = cause;
    return -1;
}

int connect_running(enum daemon_kind kind, uint64_t scope)
{
    return connect_among(kind, scope, 0, kind == DAEMON_SITE ? 1 : LOCAL_NAMES);
}

/* Returns 1 if this process bound the name and started the daemon, 0 if the name is taken, or -1.
 */
static int try_to_start(enum daemon_kind kind, uint64_t scope, int choice, struct error *error)
{
    struct local_address local = local_address(kind, scope, choice);
    int result = -1;
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (listener < 0)
        return error_set(error, "can't make a socket for rankenvd: %m");
    if (bind(listener, (struct sockaddr *)&local.address, local.size) < 0 ||
        listen(listener, BACKLOG) < 0) {
        if (errno == EADDRINUSE)
            result = 0;
        else
            error_set(error, "can't make a socket for rankenvd: %m");
        goto out;
    }
    if (start_daemon(kind, scope, listener, error) < 0)
        goto out;
    result = 1;
out:
    close(listener);
    return result;
}

/* Starts the daemon under one of its names, or joins whoever is starting it there. Returns 0 or -1.
 * With 0, *fd is the connection, or -1 if someone else holds the name. */
static int start_or_join(enum daemon_kind kind, uint64_t scope, int choice, int *fd,
                         struct error *error)
{
    int64_t deadline = io_now_ms() + BIND_TIMEOUT_MS;
    do {
        int started = try_to_start(kind, scope, choice, error);
        if (started < 0)
            return -1;
        *fd = connect_among(kind, scope, choice, choice + 1);
        if (*fd >= 0)
            return 0;
        if (started && kind == DAEMON_PLACE) {
            error_set(error, INSTALL_PLACE " ended as it started");
            return error_set_hint(error, "run it, to see whether it lacks a library");
        }
        if (started) {
            error_set(error, "rankenvd ended as it started");
            return error_set_hint(error, "try rankenvd --version");
        }
        /* A refusal may mean that another caller has bound the name and is about to listen. */
        if (errno != ECONNREFUSED)
            return 0;
        io_sleep_ms(BIND_RETRY_MS);
    } while (io_now_ms() < deadline);
    return 0;
}

int connect_starting(enum daemon_kind kind, uint64_t scope, struct error *error)
{
    int fd = connect_running(kind, scope);
    if (fd >= 0)
        return fd;
    for (int choice = 0; choice < LOCAL_NAMES; choice++) {
        if (start_or_join(kind, scope, choice, &fd, error) < 0)
            return -1;
        if (fd >= 0)
            return fd;
    }
    error_set(error, "other users hold all %d names of your daemon's socket", LOCAL_NAMES);
    return error_set_hint(error, "ss -xlp shows who");
}
