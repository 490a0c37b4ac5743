#include "daemon/net/pmix/dvm_blob.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "daemon/core/node.h"
#include "daemon/net/pmix/seal.h"
#include "proto/util/program.h"

enum {
    KEEP_MS = 10 * 60 * 1000,
    MAX_BYTES = 64 * 1024 * 1024,
};

struct parcel {
    struct box *box;
    char name[BOX_KEY_SIZE];
    struct key key;
    struct buffer frame;
    struct event *expiry;
    TAILQ_ENTRY(parcel) queue;
};

/* The one used longest ago comes first. */
static TAILQ_HEAD(, parcel) parcels = TAILQ_HEAD_INITIALIZER(parcels);
static size_t total_bytes;

static void forget(struct parcel *parcel)
{
    TAILQ_REMOVE(&parcels, parcel, queue);
    total_bytes -= parcel->frame.size;
    buffer_release(&parcel->frame);
    event_free(parcel->expiry);
    explicit_bzero(&parcel->key, sizeof parcel->key);
    free(parcel);
}

static void expire(evutil_socket_t unused, short what, void *arg)
{
    struct parcel *parcel = arg;
    box_remove(parcel->box, parcel->name);
    forget(parcel);
}

static struct parcel *find(const struct box *box, const struct buffer *frame)
{
    struct parcel *parcel = TAILQ_FIRST(&parcels);
    while (parcel && (parcel->box != box || parcel->frame.size != frame->size ||
                      memcmp(parcel->frame.data, frame->data, frame->size) != 0))
        parcel = TAILQ_NEXT(parcel, queue);
    return parcel;
}

static void make_room(size_t size)
{
    struct parcel *next = TAILQ_FIRST(&parcels);
    for (struct parcel *oldest; (oldest = next) && total_bytes + size > MAX_BYTES;) {
        next = TAILQ_NEXT(oldest, queue);
        expire(-1, 0, oldest);
    }
}

static struct parcel *create(struct box *box, const struct buffer *frame)
{
    struct error error;
    struct buffer sealed = {0};
    char id[MAP_ID_LENGTH + 1];
    struct parcel *parcel = xcalloc(1, sizeof *parcel);
    if (ticket_new_id(id, &error) < 0 ||
        seal_make(frame->data, frame->size, &parcel->key, &sealed) < 0) {
        buffer_release(&sealed);
        free(parcel);
        return NULL;
    }
    make_room(frame->size);
    parcel->box = box;
    parcel->expiry = timer_new(expire, parcel);
    snprintf(parcel->name, sizeof parcel->name, "rankenv.parcel.%s", id);
    check_oom_status(buffer_append(&parcel->frame, frame->data, frame->size));
    total_bytes += frame->size;
    box_keep(box, parcel->name, sealed.data, sealed.size);
    buffer_release(&sealed);
    return parcel;
}

int parcel_publish(struct box *box, const struct buffer *frame, Wire__Parcel *notice)
{
    struct parcel *parcel = find(box, frame);
    if (parcel)
        TAILQ_REMOVE(&parcels, parcel, queue);
    else if (!(parcel = create(box, frame)))
        return -1;
    TAILQ_INSERT_TAIL(&parcels, parcel, queue);
    timer_start(parcel->expiry, KEEP_MS);
    notice->name = parcel->name;
    notice->key = (ProtobufCBinaryData){.len = KEY_SIZE, .data = parcel->key.bytes};
    return 0;
}

void parcels_forget(const struct box *box)
{
    for (struct parcel *parcel = TAILQ_FIRST(&parcels), *next; parcel; parcel = next) {
        next = TAILQ_NEXT(parcel, queue);
        if (parcel->box == box)
            forget(parcel);
    }
}
