/* The input is a rankenvd.conf. One that is accepted must have settings that the daemon can use. */
#include <stdlib.h>

#include "daemon/site/config.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct buffer text = {0};
    struct config config;
    struct error error;
    buffer_append(&text, data, size);
    if (config_parse(&config, "fuzz", &text, &error) == 0 &&
        (!config.peers.count || !config.port || config.fanout < 2 || *config.state_dir != '/'))
        abort();
    config_release(&config);
    buffer_release(&text);
    return 0;
}
