#include "client/cli/doctor/interrupt.h"

#include <signal.h>

#include "proto/util/text.h"

static const int endings[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
static sigset_t deferred;

void interrupt_defer(void)
{
    struct sigaction action;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&deferred, endings[i]);
    sigprocmask(SIG_BLOCK, &deferred, NULL);
}

bool interrupt_is_pending(void)
{
    sigset_t pending = {0};
    sigpending(&pending);
    sigandset(&pending, &pending, &deferred);
    return !sigisemptyset(&pending);
}

void interrupt_allow(void)
{
    sigprocmask(SIG_UNBLOCK, &deferred, NULL);
}
