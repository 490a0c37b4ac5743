/* Host expressions and host files. What is accepted must match its own hosts and survive a fold. */
#include <stdlib.h>
#include <string.h>

#include "proto/hosts/hosts.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_TO_EXPAND = 2000 /* more would only slow the search */
};

static void check_fold(const struct hosts *hosts)
{
    struct buffer folded = {0};
    struct hosts again = {0};
    struct error error;
    if (hosts_fold(hosts, &folded) < 0)
        abort();
    if (hosts_expand(&again, buffer_text(&folded), &error) < 0 || again.count != hosts->count)
        abort();
    for (size_t i = 0; i < hosts->count; i++)
        if (strcmp(again.items[i].name, hosts->items[i].name) != 0)
            abort();
    hosts_release(&again);
    buffer_release(&folded);
}

static void check_expression(const char *expression)
{
    struct hosts hosts = {0};
    struct error error;
    int64_t count = hosts_count(expression, &error);
    if (count < 1 || count > MAX_TO_EXPAND)
        return;
    if (hosts_expand(&hosts, expression, &error) < 0 || hosts.count != (size_t)count)
        abort();
    if (!hosts_match(expression, hosts.items[count / 2].name))
        abort();
    check_fold(&hosts);
    hosts_release(&hosts);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *expression = strndup((const char *)data, size);
    check_expression(expression);
    free(expression);

    struct hosts hosts = {0};
    struct error error;
    /* A bracket in a file could make a million hosts, which would slow the search too. */
    if (!memchr(data, '[', size) && hosts_read_text(&hosts, "input", data, size, &error) == 0)
        check_fold(&hosts);
    hosts_release(&hosts);
    return 0;
}
