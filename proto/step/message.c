/* A packet is one allocation. Its count of references is not atomic, so it belongs to one thread.
 */
#include "proto/step/message.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"
#include "proto/wire/frame.h"

enum {
    MALLOC_TRIM_THRESHOLD = 32 * STEP_CHUNK, /* of free heap that is kept for the next chunks */
    MALLOC_MMAP_THRESHOLD = 16 * STEP_CHUNK, /* smaller blocks come from that heap */
};

static struct packet *packet_create(size_t size)
{
    struct packet *packet = malloc(sizeof *packet + size);
    if (packet) {
        packet->references = 1;
        packet->size = size;
    }
    return packet;
}

struct packet *packet_pack(const Step__Message *message)
{
    size_t size = step__message__get_packed_size(message);
    struct packet *packet = packet_create(FRAME_HEADER_SIZE + size);
    if (packet) {
        frame_write_header(packet->data, size);
        step__message__pack(message, packet->data + FRAME_HEADER_SIZE);
    }
    return packet;
}

struct packet *packet_copy(const void *frame, size_t size)
{
    struct packet *packet = packet_create(size);
    if (packet)
        memcpy(packet->data, frame, size);
    return packet;
}

void packet_release(struct packet *packet)
{
    if (!packet)
        return;
    packet->references--;
    if (packet->references == 0)
        free(packet);
}

void packet_tune_malloc(void)
{
#ifdef M_TRIM_THRESHOLD
    mallopt(M_TRIM_THRESHOLD, MALLOC_TRIM_THRESHOLD);
    mallopt(M_MMAP_THRESHOLD, MALLOC_MMAP_THRESHOLD);
#endif
}

Step__Routed step_reply(const Step__Routed *request, Step__Answer *answer)
{
    Step__Routed reply = STEP__ROUTED__INIT;
    reply.to = request->from;
    reply.to_job = request->from_job;
    reply.id = request->id;
    reply.body_case = STEP__ROUTED__BODY_ANSWER;
    reply.answer = answer;
    return reply;
}

size_t step_launch_name_length(const char *job)
{
    return strcspn(job, "@");
}

bool step_is_same_launch(const char *job, const char *other)
{
    size_t length = step_launch_name_length(job);
    return length == step_launch_name_length(other) && memcmp(job, other, length) == 0;
}

bool step_is_login_variable(const char *name, bool by_srun)
{
    static const char *const names[] = {
        "HOSTNAME", "HOST", "DISPLAY", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", NULL};
    if (strcmp(name, "KRB5CCNAME") == 0)
        return !by_srun;
    return text_is_one_of(name, names) || text_after(name, "SSH_") ||
           text_after(name, "XDG_SESSION_");
}
