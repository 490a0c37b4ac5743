/* A port, or the first and the last with a dash between. */
#include "proto/wire/ports.h"

#include <string.h>

#include "proto/util/text.h"

int ports_parse(const char *text, Wire__Reach *reach, struct error *error)
{
    if (!text || !*text)
        return 0;
    char copy[16];
    char *rest = copy;
    bool fits = text_copy(copy, sizeof copy, text);
    int64_t first = text_number(strsep(&rest, "-"), UINT16_MAX);
    int64_t last = rest ? text_number(rest, UINT16_MAX) : first;
    if (!fits || first <= 0 || last < first)
        return error_set(error, "RANKENV_PORTS is a port or a range such as 40000-40100, not '%s'",
                         text);
    reach->first_port = (uint32_t)first;
    reach->last_port = (uint32_t)last;
    return 0;
}
