#include "client/cli/ticket_stack.h"

#include <stdlib.h>
#include <string.h>

#include "client/launchers/hooks.h"
#include "client/rpc/maps.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

int ticket_stack_push(struct env *env, const char *ticket, struct error *error)
{
    const char *present = env_get(env, TICKET_VARIABLE);
    const char *earlier = env_get(env, EARLIER_TICKETS_VARIABLE);
    if (present && *present) {
        struct buffer stack = {0};
        buffer_format(&stack, "%s%s%s", present, earlier ? "," : "", earlier ? earlier : "");
        env_set_buffer(env, EARLIER_TICKETS_VARIABLE, &stack);
    }
    return hooks_turn_on(env, ticket, error);
}

int ticket_stack_pop(struct env *env, struct error *error)
{
    const char *earlier = env_get(env, EARLIER_TICKETS_VARIABLE);
    char ticket[TICKET_TEXT_SIZE];
    hooks_disarm(env);
    /* A shell that has the shim would put a missing ticket back, as it does after env -i. */
    if (!earlier)
        return getenv(PRELOAD_MARK) ? env_set(env, TICKET_VARIABLE, "") : 0;
    const char *comma = strchr(earlier, ',');
    text_copy(ticket, sizeof ticket, earlier);
    ticket[strcspn(ticket, ",")] = '\0';
    env_set(env, EARLIER_TICKETS_VARIABLE, comma ? comma + 1 : NULL);
    return hooks_turn_on(env, ticket, error);
}

bool ticket_stack_drop(struct env *env, const char *ticket)
{
    const char *earlier = env_get(env, EARLIER_TICKETS_VARIABLE);
    char *list = xstrdup(earlier ? earlier : "");
    struct buffer kept = {0};
    bool found = false;
    for (char *rest = list, *each; (each = strsep(&rest, ","));) {
        if (strcmp(each, ticket) == 0)
            found = true;
        else
            buffer_format(&kept, "%s%s", kept.size ? "," : "", each);
    }
    if (found)
        env_set(env, EARLIER_TICKETS_VARIABLE, kept.size ? buffer_text(&kept) : NULL);
    buffer_release(&kept);
    free(list);
    return found;
}
