#include "client/rpc/connect.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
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

enum {
    SPARE_FDS = 10
};

struct daemon_exec {
    char **argv;
    char **envp;
    const char *log;
    int listener;
    volatile int cause; /* why it didn't start */
};

static void forget_caller(void)
{
    sigset_t none;
    cpu_set_t all;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
}

int fork_detached(void)
{
    pid_t middle = fork();
    if (middle != 0) {
        if (middle > 0)
            TEMP_FAILURE_RETRY(waitpid(middle, NULL, 0));
        return middle > 0 ? 1 : -1;
    }
    setsid();
    if (fork() != 0)
        _exit(0);
    forget_caller();
    return 0;
}

/* Sets itself up as the daemon must find things, starts that, and leaves it an orphan. It shares
 * the caller's memory, so nothing here allocates. */
static _Noreturn void become_middle(struct daemon_exec *start)
{
    pid_t daemon;
    setsid();
    forget_caller();
    int listener = fcntl(start->listener, F_DUPFD, SPARE_FDS);
    umask(077);
    int null = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    if (start->log)
        dup2(open(start->log, O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
    dup2(listener, LOCAL_LISTENER_FD);
    process_close_from(LOCAL_LISTENER_FD + 1);
    start->cause = chdir("/") < 0
                       ? errno
                       : posix_spawn(&daemon, start->argv[0], NULL, NULL, start->argv, start->envp);
    _exit(0);
}

/* As fork_detached, but by vfork: a cold launch waits for this, and the caller may be large. */
// NOLINTBEGIN(clang-analyzer-*vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)
static void start_detached(struct daemon_exec *start)
{
    sigset_t all;
    sigset_t before;
    /* The caller's handlers must not run in a process that has its memory. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t middle = vfork();
    if (middle == 0)
        become_middle(start);
    if (middle < 0)
        start->cause = errno;
    else
        waitpid(middle, NULL, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
// NOLINTEND(clang-analyzer-*vfork,clang-analyzer-unix.Vfork,bugprone-unsafe-functions)

int daemon_start(enum daemon_kind kind, uint64_t scope, int listener, struct error *error)
{
    char path[PATH_MAX];
    char home[PATH_MAX];
    char scope_text[24];
    char linger[64];
    if (install_path(INSTALL_DAEMON, path, error) < 0)
        return -1;
    const char *home_folder = getenv("HOME");
    snprintf(home, sizeof home, "HOME=%s", home_folder ? home_folder : "/");
    snprintf(scope_text, sizeof scope_text, "%" PRIu64, scope);
    const char *linger_ms = getenv(LOCAL_LINGER_VARIABLE);
    snprintf(linger, sizeof linger, LOCAL_LINGER_VARIABLE "=%s", linger_ms ? linger_ms : "");
    struct daemon_exec start = {
        .argv = (char *[]){path, kind == DAEMON_HOME ? "--home" : "--cache", scope_text, NULL},
        .envp = (char *[]){home, "PATH=/usr/local/bin:/usr/bin:/bin", linger, NULL},
        .log = getenv("RANKENV_LOG"),
        .listener = listener};
    start_detached(&start);
    if (start.cause)
        return error_set(error,
                         "can't start %s (%s); install rankenv at the same path on every node",
                         path, strerror(start.cause));
    return 0;
}

enum {
    BACKLOG = 65535,
    /* How long a full queue is waited for. */
    QUEUE_SECONDS = 5,
    /* How long a name may be bound without listening before it counts as someone else's. */
    BINDING_MS = 500,
};

/* Only root can make the site's folder, so its owner is the service. systemd listens as root. */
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
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = QUEUE_SECONDS},
                   sizeof(struct timeval));
    return fd;
}

/* Most names have no listener, and a socket that was refused can try the next. */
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

/* Returns 1 if this process bound the name and started the daemon, 0 if the name is taken. */
static int try_to_start(enum daemon_kind kind, uint64_t scope, int choice, struct error *error)
{
    struct local_address local = local_address(kind, scope, choice);
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int result = 1;
    if (listener < 0 || bind(listener, (struct sockaddr *)&local.address, local.size) < 0 ||
        listen(listener, BACKLOG) < 0)
        result = errno == EADDRINUSE ? 0 : error_set(error, "can't make a socket for rankenvd: %m");
    else if (daemon_start(kind, scope, listener, error) < 0)
        result = -1;
    if (listener >= 0)
        close(listener);
    return result;
}

int connect_starting(enum daemon_kind kind, uint64_t scope, struct error *error)
{
    int fd = connect_running(kind, scope);
    for (int choice = 0; fd < 0 && choice < LOCAL_NAMES; choice++) {
        for (int64_t deadline = io_now_ms() + BINDING_MS; io_now_ms() < deadline; io_sleep_ms(2)) {
            int started = try_to_start(kind, scope, choice, error);
            if (started < 0)
                return -1;
            fd = connect_among(kind, scope, choice, choice + 1);
            if (fd < 0 && started)
                return error_set(error, "rankenvd ended as it started; try rankenvd --version");
            if (fd >= 0 || errno != ECONNREFUSED)
                break;
        }
    }
    return fd >= 0 ? fd
                   : error_set(error,
                               "other users hold all %d names of your daemon's socket; "
                               "ss -xlp shows who",
                               LOCAL_NAMES);
}
