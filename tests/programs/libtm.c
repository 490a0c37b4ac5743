/* Stands in for PBS's TM library. As a PBS node does, it starts a task with none of the caller's
 * environment, and the caller makes no exec for it that the shim could see. */
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int tm_spawn(int argc, char **argv, char **envp, int where, void *task, void *event);

/* Node 0 is n1. The words must be plain, since ssh gives them to a shell. */
int tm_spawn(int argc, char **argv, char **envp, int where, void *task, void *event)
{
    char host[] = {'n', (char)('1' + where), '\0'};
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0;
    char **ssh = calloc((size_t)argc + 4, sizeof *ssh);
    ssh[0] = "/usr/bin/ssh";
    ssh[1] = "-n";
    ssh[2] = host;
    memcpy(ssh + 3, argv, (size_t)argc * sizeof *argv);
    syscall(SYS_execve, ssh[0], ssh, (char *[]){NULL});
    _exit(127);
}
