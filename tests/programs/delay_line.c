/* delay_line MICROSECONDS FROM TO: joins two TAP devices, and holds each frame from the first for
 * that long. It detaches once it has both. Unlike netem, it needs no kernel module of its own. */
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#define NS_PER_S INT64_C(1000000000)

struct frame {
    STAILQ_ENTRY(frame) next;
    int64_t due_ns;
    size_t size;
    char data[];
};

static STAILQ_HEAD(, frame) held = STAILQ_HEAD_INITIALIZER(held);
static char buffer[1 << 17];

static int64_t now_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * NS_PER_S + time.tv_nsec;
}

/* With offloading, TCP's large frames pass whole, as they do on a veth. */
static int open_tap(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    int fd = open("/dev/net/tun", O_RDWR);
    if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0 ||
        ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) < 0)
        err(1, "%s", name);
    return fd;
}

static size_t receive(int tap)
{
    ssize_t size = read(tap, buffer, sizeof buffer);
    if (size < 0)
        err(1, "read");
    return (size_t)size;
}

/* It fails while the device is down, and the frame is then lost, as on a cable. */
static void transmit(int tap, const char *data, size_t size)
{
    if (write(tap, data, size) < 0)
        warn("write");
}

static void hold(size_t size, int64_t delay_ns)
{
    struct frame *frame = malloc(sizeof *frame + size);
    if (!frame)
        err(1, "malloc");
    *frame = (struct frame){.due_ns = now_ns() + delay_ns, .size = size};
    memcpy(frame->data, buffer, size);
    STAILQ_INSERT_TAIL(&held, frame, next);
}

/* Returns the time until the next frame is due, or 0 if none is held. */
static int64_t transmit_due(int tap)
{
    for (struct frame *frame; (frame = STAILQ_FIRST(&held));) {
        int64_t left_ns = frame->due_ns - now_ns();
        if (left_ns > 0)
            return left_ns;
        transmit(tap, frame->data, frame->size);
        STAILQ_REMOVE_HEAD(&held, next);
        free(frame);
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc != 4)
        errx(2, "usage: delay_line MICROSECONDS FROM TO");
    int64_t delay_ns = strtol(argv[1], NULL, 10) * 1000;
    struct pollfd taps[] = {{open_tap(argv[2]), POLLIN, 0}, {open_tap(argv[3]), POLLIN, 0}};
    if (daemon(0, 0) < 0)
        err(1, "daemon");
    prctl(PR_SET_TIMERSLACK, 1);
    for (;;) {
        int64_t left_ns = transmit_due(taps[1].fd);
        struct timespec left = {left_ns / NS_PER_S, left_ns % NS_PER_S};
        ppoll(taps, 2, left_ns ? &left : NULL, NULL);
        if (taps[0].revents)
            hold(receive(taps[0].fd), delay_ns);
        if (taps[1].revents)
            transmit(taps[0].fd, buffer, receive(taps[1].fd));
    }
}
