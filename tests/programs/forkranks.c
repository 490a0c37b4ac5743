/* forkranks COUNT PROGRAM...: the least that any launcher must do. Starts COUNT copies and waits.
 */
#include <err.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "usage: forkranks COUNT PROGRAM...");
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        pid_t pid = fork();
        if (pid == 0)
            execvp(argv[2], argv + 2);
        if (pid <= 0)
            err(1, "%s", argv[2]);
    }
    int failed = 0;
    for (int status; wait(&status) > 0;)
        failed |= status != 0;
    return failed;
}
