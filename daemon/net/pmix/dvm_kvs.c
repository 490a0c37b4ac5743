/* The helper is never killed, since that may crash its server. It ends when its input does. */
#include "daemon/net/pmix/dvm_kvs.h"

#include <event2/buffer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/core/child.h"
#include "daemon/core/log.h"
#include "daemon/core/node.h"
#include "daemon/core/stream.h"
#include "proto/util/install.h"
#include "proto/util/program.h"
#include "proto/util/table.h"
#include "proto/util/text.h"
#include "proto/wire/post.h"

struct box {
    struct prrte_server server;
    struct bufferevent *helper;
    bool borrowed_library;
    bool attached;
    bool closing;
    struct evbuffer *early_orders;
    struct table waits; /* each key's list */
    struct event *failure;
    struct error why;
    void (*closed)(void *arg, const char *why);
    void *arg;
};

/* "LD_LIBRARY_PATH=" and the folder of the libpmix that the server has loaded, or NULL. A tool is
 * only sure to be understood by a server of its own version. */
static char *library_setting(pid_t server)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", (int)server);
    FILE *maps = fopen(path, "re");
    char *line = NULL;
    char *setting = NULL;
    for (size_t size = 0; maps && !setting && getline(&line, &size, maps) > 0;) {
        const char *folder = strchr(line, '/');
        const char *name = folder ? strstr(folder, "/libpmix.so") : NULL;
        if (name && name > folder && !strpbrk(folder, ":;$"))
            setting = xasprintf("LD_LIBRARY_PATH=%.*s", (int)(name - folder), folder);
    }
    free(line);
    if (maps)
        fclose(maps);
    return setting;
}

static int spawn_helper(struct box *box, char *library)
{
    char path[PATH_MAX];
    int ends[2];
    if (install_path(INSTALL_HELPERS "/rankenv-pmix", path, &box->why) < 0)
        return -1;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return error_set(&box->why, "can't start rankenv-pmix: %m");
    char version[16];
    snprintf(version, sizeof version, "%u", box->server.version);
    char *argv[] = {path, box->server.uri, version, NULL};
    char *envp[] = {"PMIX_MCA_psec=native", "PMIX_MCA_gds=hash", library, NULL};
    pid_t pid = child_spawn(argv, envp, ends[1], STDERR_FILENO, &box->why);
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return -1;
    }
    child_adopt(pid, NULL, NULL);
    evutil_make_socket_nonblocking(ends[0]);
    return ends[0];
}

static void drop_helper(struct box *box)
{
    if (box->helper)
        bufferevent_free(box->helper);
    box->helper = NULL;
}

static void helper_ended(struct bufferevent *helper, short what, void *arg)
{
    struct box *box = arg;
    drop_helper(box);
    timer_start(box->failure, 0);
}

static void deliver(struct box *box, const char *key, const uint8_t *value, size_t size)
{
    struct box_wait *wait = table_remove(&box->waits, key);
    if (!wait)
        return;
    if (wait->next)
        check_oom_status(table_put(&box->waits, wait->next->key, wait->next));
    wait->found(wait->arg, value, size);
}

static void heed(struct box *box, const Wire__Post *post)
{
    if (post->kind == WIRE__POST__KIND__FOUND) {
        deliver(box, post->key, post->value.data, post->value.len);
    } else if (post->kind == WIRE__POST__KIND__ATTACHED) {
        box->attached = true;
        log_line(LOG_DEBUG, "attached to %s", box->server.uri);
        check_oom_status(bufferevent_write_buffer(box->helper, box->early_orders));
    } else if (post->value.len) {
        error_set(&box->why, "%.*s", (int)post->value.len, (const char *)post->value.data);
    }
}

static void helper_readable(struct bufferevent *helper, void *arg)
{
    struct box *box = arg;
    int found;
    do {
        struct arena arena = {0};
        void *post = NULL;
        found = stream_receive_as(&wire__post__descriptor, helper, FRAME_MAX_BYTES, &arena, &post,
                                  &box->why);
        if (found > 0)
            heed(box, post);
        arena_release(&arena);
    } while (found > 0);
    if (found < 0)
        helper_ended(helper, 0, box);
}

static void start_helper(struct box *box, bool borrow_library)
{
    char *library = borrow_library ? library_setting(box->server.process.pid) : NULL;
    box->borrowed_library = library != NULL;
    error_set(&box->why, "rankenv-pmix ended without a word");
    int fd = spawn_helper(box, library);
    free(library);
    if (fd < 0) {
        timer_start(box->failure, 0);
        return;
    }
    box->helper = check_oom(bufferevent_socket_new(node.base, fd, BEV_OPT_CLOSE_ON_FREE));
    bufferevent_setcb(box->helper, helper_readable, NULL, helper_ended, box);
    bufferevent_enable(box->helper, EV_READ | EV_WRITE);
}

void box_close(struct box *box)
{
    box->closing = true;
    drop_helper(box);
    for (struct box_wait *wait; (wait = table_next(&box->waits, &(size_t){0}));)
        deliver(box, wait->key, NULL, 0);
    table_release(&box->waits);
    evbuffer_free(box->early_orders);
    event_free(box->failure);
    free(box);
}

static void fail(evutil_socket_t unused, short what, void *arg)
{
    struct box *box = arg;
    log_line(LOG_DEBUG, "left %s: %s", box->server.uri, box->why.text);
    /* The server's libpmix may need more of the user's environment than we have. */
    if (!box->attached && box->borrowed_library && prrte_server_is_running(&box->server)) {
        start_helper(box, false);
        return;
    }
    struct box ended = *box;
    box_close(box);
    ended.closed(ended.arg, ended.why.text);
}

struct box *box_open(const struct prrte_server *server, void (*closed)(void *arg, const char *why),
                     void *arg)
{
    struct box *box = xcalloc(1, sizeof *box);
    *box = (struct box){.server = *server,
                        .early_orders = check_oom(evbuffer_new()),
                        .failure = timer_new(fail, box),
                        .closed = closed,
                        .arg = arg};
    start_helper(box, true);
    return box;
}

bool box_is_attached(const struct box *box)
{
    return box->attached;
}

bool box_is_awaited(const struct box *box)
{
    return box->waits.count > 0;
}

static void order(struct box *box, Wire__Post__Kind kind, const char *key, const void *value,
                  size_t size)
{
    struct buffer frame = {0};
    struct evbuffer *output =
        box->attached && box->helper ? bufferevent_get_output(box->helper) : box->early_orders;
    if (post_pack(kind, key, value, size, &frame) == 0)
        check_oom_status(evbuffer_add(output, frame.data, frame.size));
    buffer_release(&frame);
}

void box_send(struct box *box, const char *key, const void *value, size_t size)
{
    order(box, WIRE__POST__KIND__SEND, key, value, size);
}

void box_keep(struct box *box, const char *key, const void *value, size_t size)
{
    order(box, WIRE__POST__KIND__KEEP, key, value, size);
}

void box_remove(struct box *box, const char *key)
{
    order(box, WIRE__POST__KIND__REMOVE, key, NULL, 0);
}

static bool enlist(struct box *box, struct box_wait *wait, Wire__Post__Kind kind)
{
    if (box->closing)
        return false;
    wait->next = table_remove(&box->waits, wait->key);
    check_oom_status(table_put(&box->waits, wait->key, wait));
    order(box, kind, wait->key, NULL, 0);
    return true;
}

bool box_await(struct box *box, struct box_wait *wait)
{
    return enlist(box, wait, WIRE__POST__KIND__AWAIT);
}

bool box_fetch(struct box *box, struct box_wait *wait)
{
    return enlist(box, wait, WIRE__POST__KIND__FETCH);
}

void box_cancel(struct box *box, struct box_wait *wait)
{
    struct box_wait *first = table_remove(&box->waits, wait->key);
    for (struct box_wait **place = &first; *place; place = &(*place)->next) {
        if (*place == wait) {
            *place = wait->next;
            order(box, WIRE__POST__KIND__CANCEL, wait->key, NULL, 0);
            break;
        }
    }
    if (first)
        check_oom_status(table_put(&box->waits, first->key, first));
}
