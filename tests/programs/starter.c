/* starter HOW [NAME=VALUE...] PROGRAM [WORD...]
 *
 * Starts PROGRAM by the function of libc that HOW names, with those variables set, and passes on
 * its status. It stands for a compiled driver. For system and popen, PROGRAM is shell code. */
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int exit_status(int status)
{
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

static int spawn(__typeof__(posix_spawn) *function, char **argv)
{
    pid_t child;
    int status;
    if (function(&child, argv[0], NULL, NULL, argv, environ) != 0 || waitpid(child, &status, 0) < 0)
        errx(127, "can't start %s", argv[0]);
    return exit_status(status);
}

static int read_from(const char *code)
{
    FILE *output = popen(code, "r"); /* NOLINT(cert-env33-c) */
    if (!output)
        err(127, "%s", code);
    for (int byte; (byte = getc(output)) != EOF;)
        putchar(byte);
    return exit_status(pclose(output));
}

/* The functions that take a list are given no words. */
static void become(const char *how, char **argv)
{
    if (strcmp(how, "execv") == 0)
        execv(argv[0], argv);
    else if (strcmp(how, "execve") == 0)
        execve(argv[0], argv, environ);
    else if (strcmp(how, "execvp") == 0)
        execvp(argv[0], argv);
    else if (strcmp(how, "execvpe") == 0)
        execvpe(argv[0], argv, environ);
    else if (strcmp(how, "execl") == 0)
        execl(argv[0], argv[0], (char *)NULL);
    else if (strcmp(how, "execlp") == 0)
        execlp(argv[0], argv[0], (char *)NULL);
    else if (strcmp(how, "execle") == 0)
        execle(argv[0], argv[0], (char *)NULL, environ);
    else if (strcmp(how, "fexecve") == 0)
        fexecve(open(argv[0], O_RDONLY), argv, environ);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "name a function and a program");
    const char *how = argv[1];
    for (argv += 2; argv[1] && strchr(*argv, '='); argv++)
        putenv(*argv);
    if (strcmp(how, "system") == 0)
        return exit_status(system(*argv)); /* NOLINT(cert-env33-c) */
    if (strcmp(how, "popen") == 0)
        return read_from(*argv);
    if (strcmp(how, "posix_spawn") == 0)
        return spawn(posix_spawn, argv);
    if (strcmp(how, "posix_spawnp") == 0)
        return spawn(posix_spawnp, argv);
    become(how, argv);
    err(127, "%s %s", how, *argv);
}
