/* What a rank has asked through libpmix, copied into our own terms, and how the step's loop serves
 * it and gives libpmix the answer. */
#pragma once

#include <pmix_common.h>

#include "daemon/step/job/job.h"

enum request_kind {
    REQUEST_CONNECTED,
    REQUEST_FINALIZED,
    REQUEST_ABORT,    /* with `code` and `text` */
    REQUEST_LOG,      /* with `text` */
    REQUEST_FENCE,    /* with `fence` */
    REQUEST_QUESTION, /* with `question`, which may point to `names` */
};

struct pmix_request {
    struct arena arena; /* for all that the fields point to */
    enum request_kind kind;
    struct job *job; /* once it is being served */
    uint32_t rank;
    int code;
    const char *text;
    uint32_t timeout_s;
    Step__Fence fence;
    Step__Names names;
    Step__Routed question;

    /* At most one of these is set, to be called with `cbdata`. */
    pmix_op_cbfunc_t op_done;
    pmix_modex_cbfunc_t modex_done;
    pmix_lookup_cbfunc_t lookup_done;
    void *cbdata;
};

/* From any thread. */
struct pmix_request *pmix_request_create(enum request_kind kind, uint32_t rank, void *cbdata);
void pmix_request_destroy(struct pmix_request *request);

/* Takes the request. With no job it goes unanswered, since its rank has ended. */
void pmix_request_serve(struct pmix_request *request, struct job *job);
