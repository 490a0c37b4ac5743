#include "client/common/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/install.h"
#include "proto/base/io.h"
#include "proto/base/process.h"

enum {
    REPORT_FD = LOCAL_LISTENER_FD + 1,
    SPARE_FDS = 10,
};

int spawn_detached(void)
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

    sigset_t none;
    cpu_set_t all;
    sigemptyset(&none);
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
    return 0;
}

/* The caller may have threads, so nothing here allocates. */
static _Noreturn void become_daemon(char **argv, char **envp, const char *log, int listener,
                                    int report)
{
    listener = fcntl(listener, F_DUPFD, SPARE_FDS);
    report = fcntl(report, F_DUPFD, SPARE_FDS);
    umask(077);
    int null = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    if (log)
        dup2(open(log, O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO);
    dup2(listener, LOCAL_LISTENER_FD);
    dup3(report, REPORT_FD, O_CLOEXEC);
    process_close_from(REPORT_FD + 1);
    if (chdir("/") == 0)
        execve(argv[0], argv, envp);
    int cause = errno;
    io_write_all(REPORT_FD, &cause, sizeof cause);
    _exit(EXIT_OWN_FAILURE);
}

int spawn_daemon(enum daemon_kind kind, uint32_t scope, int listener, struct error *error)
{
    char path[PATH_MAX];
    char home[PATH_MAX];
    char scope_text[16];
    int report[2];
    if (install_path(INSTALL_DAEMON, path, error) < 0)
        return -1;
    if (pipe2(report, O_CLOEXEC) < 0)
        return error_set(error, "can't start %s: %m", path);
    const char *home_folder = getenv("HOME");
    snprintf(home, sizeof home, "HOME=%s", home_folder ? home_folder : "/");
    snprintf(scope_text, sizeof scope_text, "%" PRIu32, scope);
    char *argv[] = {path, kind == DAEMON_HOME ? "--home" : "--cache", scope_text, NULL};
    char *envp[] = {home, "PATH=/usr/local/bin:/usr/bin:/bin", NULL};
    const char *log = getenv("RANKENV_LOG");

    int side = spawn_detached();
    if (side == 0)
        become_daemon(argv, envp, log, listener, report[1]);
    int cause = side < 0 ? errno : 0;
    close(report[1]);
    if (side > 0 && TEMP_FAILURE_RETRY(read(report[0], &cause, sizeof cause)) != sizeof cause)
        cause = 0;
    close(report[0]);
    if (cause)
        return error_set(error,
                         "can't start %s (%s); install rankenv at the same path on every node",
                         path, strerror(cause));
    return 0;
}
