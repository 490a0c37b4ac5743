#include "daemon/core/request.h"

#include <stdlib.h>

#include "daemon/core/connection.h"
#include "daemon/core/node.h"
#include "daemon/core/quota.h"
#include "proto/util/program.h"

struct request *request_defer(struct request *request)
{
    struct request *copy = xcalloc(1, sizeof *copy);
    *copy = *request;
    copy->message = NULL;
    connection_owe(copy->connection);
    quota_charge(copy->user, RESOURCE_BYTES, (int64_t)copy->size);
    return copy;
}

void request_reply_sharing(struct request *request, Wire__Message *reply, struct blob *shared)
{
    reply->id = request->id;
    connection_answer(request->connection, reply, shared);
    if (request->message)
        return;
    quota_charge(request->user, RESOURCE_BYTES, -(int64_t)request->size);
    connection_settle(request->connection);
    free(request);
}

void request_reply(struct request *request, Wire__Message *reply)
{
    request_reply_sharing(request, reply, NULL);
}

void request_fail(struct request *request, Wire__Cause cause, const char *format, ...)
{
    struct error error;
    va_list args;
    va_start(args, format);
    error_vset(&error, format, args);
    va_end(args);
    request_fail_with(request, cause, &error);
}

void request_fail_with(struct request *request, Wire__Cause cause, const struct error *error)
{
    Wire__Message *reply = FAILURE_MESSAGE(cause, (char *)error->text);
    reply->failure->hint_length = (uint32_t)error->hint_length;
    node.counters.refusals++;
    request_reply(request, reply);
}

void requests_reply(struct requests *requests, const Wire__Message *reply)
{
    struct request *next = TAILQ_FIRST(requests);
    TAILQ_INIT(requests);
    for (struct request *request; (request = next);) {
        next = TAILQ_NEXT(request, queue);
        Wire__Message copy = *reply;
        request_reply(request, &copy);
    }
}
