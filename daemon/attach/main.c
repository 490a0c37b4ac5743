/* rankenv-pmix URI VERSION: the daemon's hands in somebody else's PMIx server. It attaches as a
 * tool, and publishes and looks up what the daemon asks on standard input, until that or the server
 * ends. It never sees a key or an unsealed byte. */
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "daemon/attach/parent.h"
#include "daemon/attach/tool.h"
#include "proto/base/io.h"
#include "proto/base/program.h"
#include "proto/base/text.h"

enum {
    SWEEP_MS = 15000,
    LEAVING_SECONDS = 5,
};

static void serve(void)
{
    int64_t sweep_at = io_now_ms() + SWEEP_MS;
    for (bool open = true; open;) {
        if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, SWEEP_MS) > 0) {
            struct arena arena = {0};
            const Wire__Post *order = parent_receive(&arena);
            open = order != NULL;
            if (order)
                tool_do(order);
            arena_release(&arena);
        }
        if (io_now_ms() >= sweep_at) {
            tool_sweep();
            sweep_at = io_now_ms() + SWEEP_MS;
        }
    }
}

int main(int argc, char **argv)
{
    struct rendezvous server;
    if (argc != 3 || !rendezvous_parse_uri(argv[1], &server))
        return complain("rankenv-pmix is started by rankenvd, and only for PRRTE's PMIx server");
    server.version = (uint32_t)text_number(argv[2], INT32_MAX);
    signal(SIGPIPE, SIG_IGN);
    parent_open();
    tool_attach(&server);
    tool_check_store();
    parent_tell(WIRE__POST__KIND__ATTACHED, "", NULL, 0);
    serve();
    alarm(LEAVING_SECONDS);
    tool_leave();
    /* libpmix leaks, and its thread may still run. */
    _exit(0);
}
