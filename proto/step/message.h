/* The schema of a native launch, a short way to write its messages, and their packed form. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/step/step.pb-c.h"

/* STEP_MESSAGE(DONE, done, &done) is a pointer to a Step__Message, good until the block ends. */
#define STEP_MESSAGE(KIND, field, body)                                                            \
    (&(Step__Message){.base = PROTOBUF_C_MESSAGE_INIT(&step__message__descriptor),                 \
                      .body_case = STEP__MESSAGE__BODY_##KIND,                                     \
                      .field = (body)})

/* As a Routed message's `to_job`. No job has this name. */
#define STEP_TO_HEAD "."

/* As `modex_of`: what is wanted is the job's description, and no rank's data. */
#define STEP_WHOLE_JOB UINT32_MAX

#define BYTES(pointer, size) ((ProtobufCBinaryData){.len = (size), .data = (uint8_t *)(pointer)})

enum {
    STEP_MAX_BYTES = 512 * 1024 * 1024, /* in one message: a fence holds every rank's data */
    STEP_CHUNK = 64 * 1024,             /* of input or output in one message */
    STEP_MAX_HOSTS = 1024 * 1024,
    STEP_MAX_LOCAL_RANKS = 65535, /* PMIx counts a node's ranks in 16 bits */
    STEP_MAX_FANOUT = 1024,
    STEP_OVERDUE_MS = 10000, /* the user is told of a node that is silent this long */
};

/* Returns the answer to a request, addressed to its sender. It points into both arguments. */
Step__Routed step_reply(const Step__Routed *request, Step__Answer *answer);

/* A spawned job is named as its launch's first job, with "@" and a number. Open MPI makes a job id
 * of just those two parts. This returns the length of the first. */
size_t step_launch_name_length(const char *job);
bool step_is_same_launch(const char *job, const char *other);

/* Whether the variable describes a login, and so is true only on that login's machine.
 * KRB5CCNAME is none for daemons that srun starts, whose plugins may need it to forward a ticket.
 */
bool step_is_login_variable(const char *name, bool by_srun);

/* A whole frame, shared by all the links that it goes out on. */
struct packet {
    size_t references;
    size_t size;
    uint8_t data[];
};

/* These return a packet with one reference, the caller's, or NULL when memory runs out. */
struct packet *packet_pack(const Step__Message *message);
struct packet *packet_copy(const void *frame, size_t size);
/* Drops one reference. It accepts NULL. */
void packet_release(struct packet *packet);

/* For a program that passes output on. By default malloc gives each chunk's pages back to the
 * kernel, and faulting them in again costs more than the copy. */
void packet_tune_malloc(void);

/* The number by which maps know one of the job's programs. Rules for one program of a launch cover
 * all that it spawns. */
static inline size_t step_map_app(const Step__Job *job, size_t app)
{
    return job->parent ? job->origin_app : app;
}
