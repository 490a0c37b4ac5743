/* rankenv-pmix URI VERSION: the daemon's hands in somebody else's PMIx server. It attaches as a
 * tool, and publishes and looks up what the daemon asks on standard input, until that or the server
 * ends. It never sees a key or an unsealed byte. */
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "daemon/attach/parent.h"
#include "daemon/attach/tool.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    SWEEP_MS = 15000,
    /* After the last order. Each pause is four times the one before, until the sweep's is shorter.
     */
    FIRST_NUDGE_MS = 25,
    LEAVING_SECONDS = 5,
};

/* False once the daemon has gone. */
static bool obey(void)
{
    struct arena arena = {0};
    const Wire__Post *order = parent_receive(&arena);
    if (order)
        tool_do(order);
    arena_release(&arena);
    return order != NULL;
}

static void serve(void)
{
    int64_t sweep_at = io_now_ms() + SWEEP_MS;
    int pause_ms = SWEEP_MS;
    for (bool open = true; open;) {
        if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, pause_ms) > 0) {
            open = obey();
            pause_ms = FIRST_NUDGE_MS;
        } else if (pause_ms < SWEEP_MS) {
            tool_nudge();
            pause_ms = 4 * pause_ms < SWEEP_MS ? 4 * pause_ms : SWEEP_MS;
        }
        if (io_now_ms() >= sweep_at) {
            tool_sweep();
            sweep_at = io_now_ms() + SWEEP_MS;
        }
    }
}

int main(int argc, char **argv)
{
    struct prrte_server server;
    if (argc != 3 || !prrte_server_parse_uri(argv[1], &server))
        return log_error("rankenv-pmix is started by rankenvd, and only for PRRTE's PMIx server");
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
