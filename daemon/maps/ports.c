#include "daemon/maps/ports.h"

#include <unistd.h>

#include "proto/util/port.h"

enum {
    KEPT = 256
};

void ports_reserve(struct request *request)
{
    static int locks[KEPT];
    static size_t reserved;
    struct error error;
    int lock;
    int number = port_reserve(&lock, &error);
    if (number < 0) {
        request_fail_with(request, WIRE__CAUSE__REFUSED, &error);
        return;
    }
    if (reserved >= KEPT)
        close(locks[reserved % KEPT]);
    locks[reserved++ % KEPT] = lock;

    Wire__Port port = WIRE__PORT__INIT;
    port.number = (uint32_t)number;
    request_reply(request, MESSAGE(PORT, port, &port));
}
