#include "daemon/step/keeper.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/step/base/reaper.h"
#include "proto/step/control_socket.h"
#include "proto/step/session_folder.h"

/* Without "rankenv" in it, so that "pkill -9 rankenv" leaves somebody to clean up. */
#define KEEPER_NAME "rank-keeper"

static _Noreturn void keep(pid_t step, const char *folder, char *argv0)
{
    close(CONTROL_SOCKET_FD);
    prctl(PR_SET_NAME, KEEPER_NAME);
    strncpy(argv0, KEEPER_NAME, strlen(argv0));
    session_folder_remove_abandoned();
    waitpid(step, NULL, 0);
    sweep_kill_all();
    session_folder_remove(folder);
    _exit(0);
}

int keeper_start(const char *folder, char *argv0)
{
    pid_t keeper = getpid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t step = fork();
    if (step < 0)
        return -1;
    if (step > 0)
        keep(step, folder, argv0);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() != keeper)
        raise(SIGTERM);
    return 0;
}
