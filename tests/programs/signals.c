/* Prints "ready PID", then the number of each signal that it gets, until SIGRTMAX. They are taken
 * lowest first, so a test can send a high one to learn that no lower one is still on its way. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setlinebuf(stdout);
    printf("ready %d\n", (int)getpid());
    for (int number; (number = sigwaitinfo(&all, NULL)) != SIGRTMAX;)
        if (number > 0)
            printf("%d\n", number);
    return 0;
}
