/* The signals are blocked and not caught, so one that came meanwhile still ends the process in the
 * usual way, with the usual status. */
#include "client/cli/doctor/interrupt.h"

#include <signal.h>
#include <sys/signalfd.h>

#include "proto/util/text.h"

static sigset_t deferred;

void interrupt_defer(void)
{
    static const int signals[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        struct sigaction action;
        if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&deferred, signals[i]);
    }
    sigprocmask(SIG_BLOCK, &deferred, NULL);
}

bool interrupt_is_pending(void)
{
    sigset_t pending = {0};
    sigpending(&pending);
    sigandset(&pending, &pending, &deferred);
    return !sigisemptyset(&pending);
}

int interrupt_open_fd(void)
{
    return signalfd(-1, &deferred, SFD_CLOEXEC);
}

void interrupt_allow(void)
{
    sigprocmask(SIG_UNBLOCK, &deferred, NULL);
}
