#include "daemon/step/mailbox.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <uv.h>

#include "proto/util/program.h"

struct letter {
    STAILQ_ENTRY(letter) next;
    void (*work)(void *arg);
    void *arg;
};

static struct {
    pthread_mutex_t lock;
    STAILQ_HEAD(, letter) letters;
    uv_async_t bell;
} box = {.lock = PTHREAD_MUTEX_INITIALIZER, .letters = STAILQ_HEAD_INITIALIZER(box.letters)};

static void on_bell(uv_async_t *bell)
{
    mailbox_catch_up();
}

void mailbox_open(void)
{
    uv_async_init(uv_default_loop(), &box.bell, on_bell);
}

void mailbox_post(void (*work)(void *arg), void *arg)
{
    struct letter *letter = xcalloc(1, sizeof *letter);
    *letter = (struct letter){.work = work, .arg = arg};
    pthread_mutex_lock(&box.lock);
    STAILQ_INSERT_TAIL(&box.letters, letter, next);
    pthread_mutex_unlock(&box.lock);
    uv_async_send(&box.bell);
}

static struct letter *take_first(void)
{
    pthread_mutex_lock(&box.lock);
    struct letter *letter = STAILQ_FIRST(&box.letters);
    if (letter)
        STAILQ_REMOVE_HEAD(&box.letters, next);
    pthread_mutex_unlock(&box.lock);
    return letter;
}

void mailbox_catch_up(void)
{
    for (struct letter *letter; (letter = take_first()); free(letter))
        letter->work(letter->arg);
}
