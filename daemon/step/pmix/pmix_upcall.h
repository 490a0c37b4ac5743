/* An upcall is what libpmix asks of its host on behalf of a rank. It comes on libpmix's thread,
 * where nothing may block. So each is copied into a `struct upcall`, in our own terms, and posted
 * to the step's loop. The files that make them, such as pmix_spawn.c, fill in their own slots of
 * the server's module. */
#pragma once

#include "daemon/step/job/job.h"
#include "daemon/step/pmix/pmix_info.h"

struct upcall {
    struct arena arena; /* for all that the fields point to */
    struct job *job;
    uint32_t rank;
    uint32_t timeout_s;
    Step__Fence fence;    /* for pmix_upcall_post_fence */
    Step__Routed request; /* for pmix_upcall_post_request */
    void *detail;         /* whatever else `complete` needs */

    /* It is called on the loop, gives libpmix the answer, and takes the upcall. */
    void (*complete)(struct upcall *upcall, const Step__Answer *answer);
    union {
        pmix_op_cbfunc_t op;
        pmix_modex_cbfunc_t modex;
        pmix_lookup_cbfunc_t lookup;
        pmix_spawn_cbfunc_t spawn;
        pmix_info_cbfunc_t info;
    } done;
    void *cbdata;
};

/* A server has one job for the life of its process. Set it before the server starts. On libpmix's
 * thread, read only those of its fields that never change. */
void pmix_upcall_set_job(struct job *job);
struct job *pmix_upcall_job(void);

/* At first `complete` calls `done.op`, unless that is NULL. `info` gives the timeout. */
struct upcall *pmix_upcall_create(uint32_t rank, struct info_list info, void *cbdata);
/* Either thread may call it. */
void pmix_upcall_destroy(void *upcall);
/* Returns zeroed memory, or a copy, that lives as long as the upcall. NULL is copied as "". */
void *pmix_upcall_alloc(struct upcall *upcall, size_t size);
char *pmix_upcall_strdup(struct upcall *upcall, const char *text);
/* The same for the bytes of a buffer, which it releases. */
ProtobufCBinaryData pmix_upcall_keep(struct upcall *upcall, struct buffer *bytes);

/* These take the upcall, and return what tells libpmix that its callback will come later. The
 * server knows the jobs of the answer by the time that `complete` is called. */
pmix_status_t pmix_upcall_post_fence(struct upcall *upcall);
pmix_status_t pmix_upcall_post_request(struct upcall *upcall);
/* `serve` gets the upcall on the loop. */
pmix_status_t pmix_upcall_post(struct upcall *upcall, void (*serve)(void *upcall));
/* Completes the upcall with success. Call it on the loop. */
void pmix_upcall_acknowledge(void *upcall);

pmix_status_t pmix_upcall_status(const Step__Answer *answer);
/* Tells the user that a rank asked for this, and returns PMIX_ERR_NOT_SUPPORTED. */
pmix_status_t pmix_upcall_refuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
