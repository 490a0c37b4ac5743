#include "client/cli/launch/printer.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/launch/console.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    PROMPT_DELAY_MS = 150
};

struct item {
    STAILQ_ENTRY(item) next;
    enum {
        OUTPUT,
        REMARK,
        LAST_WORDS,
    } kind;
    uint32_t rank;
    bool is_error;
    size_t cost;
    size_t size;
    char data[];
};

struct printer {
    struct lines_options options;
    struct lines *lines; /* the thread's */
    pthread_t thread;
    int bell;

    pthread_mutex_t lock;
    pthread_cond_t arrived;
    STAILQ_HEAD(, item) items;
    struct printer_news news;
};

struct printer *printer_create(const struct lines_options *options)
{
    struct printer *printer = xcalloc(1, sizeof *printer);
    printer->options = *options;
    printer->bell = -1;
    pthread_mutex_init(&printer->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&printer->arrived, &monotonic);
    STAILQ_INIT(&printer->items);
    return printer;
}

void printer_destroy(struct printer *printer)
{
    if (printer->lines) {
        pthread_join(printer->thread, NULL);
        lines_destroy(printer->lines);
        close(printer->bell);
    }
    free(printer);
}

/* NULL if the deadline, when there is one, passes first. */
static struct item *await_item(struct printer *printer, int64_t deadline_ms)
{
    struct timespec deadline = {deadline_ms / 1000, deadline_ms % 1000 * 1000000};
    pthread_mutex_lock(&printer->lock);
    for (int late = 0; STAILQ_EMPTY(&printer->items) && !late;)
        late = deadline_ms ? pthread_cond_timedwait(&printer->arrived, &printer->lock, &deadline)
                           : pthread_cond_wait(&printer->arrived, &printer->lock);
    struct item *item = STAILQ_FIRST(&printer->items);
    if (item)
        STAILQ_REMOVE_HEAD(&printer->items, next);
    pthread_mutex_unlock(&printer->lock);
    return item;
}

static int print(struct lines *lines, const struct item *item)
{
    progress_hide();
    if (item->kind == OUTPUT)
        return lines_add(lines, item->rank, item->is_error, item->data, item->size);
    int failure = item->kind == LAST_WORDS ? lines_finish(lines) : 0;
    if (item->size) {
        lines_make_way(lines);
        log_error("%s", item->data);
    }
    return failure;
}

static void tell(struct printer *printer, const struct item *item, int failure)
{
    pthread_mutex_lock(&printer->lock);
    printer->news.credit += item->cost;
    printer->news.finished = item->kind == LAST_WORDS;
    if (failure)
        printer->news.failure = failure;
    pthread_mutex_unlock(&printer->lock);
    eventfd_write(printer->bell, 1);
}

static void *run(void *arg)
{
    struct printer *printer = arg;
    int64_t prompts_due = 0;
    for (bool finished = false; !finished;) {
        struct item *item = await_item(printer, prompts_due);
        if (item) {
            finished = item->kind == LAST_WORDS;
            tell(printer, item, print(printer->lines, item));
            free(item);
        }
        if (prompts_due && io_now_ms() >= prompts_due) {
            lines_show_prompts(printer->lines);
            prompts_due = 0;
        }
        if (!prompts_due && lines_have_prompts(printer->lines))
            prompts_due = io_now_ms() + PROMPT_DELAY_MS;
    }
    return NULL;
}

static void submit(struct printer *printer, const struct item *header, const void *data)
{
    struct item *item = check_oom(malloc(sizeof *item + header->size + 1));
    *item = *header;
    if (header->size)
        memcpy(item->data, data, header->size);
    item->data[header->size] = '\0';
    if (!printer->lines) {
        printer->lines = lines_create(&printer->options);
        printer->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (printer->bell < 0 || pthread_create(&printer->thread, NULL, run, printer) != 0)
            _exit(log_error("can't start a thread to write the output; see ulimit -u and -n"));
    }
    pthread_mutex_lock(&printer->lock);
    STAILQ_INSERT_TAIL(&printer->items, item, next);
    pthread_mutex_unlock(&printer->lock);
    pthread_cond_signal(&printer->arrived);
}

void printer_add(struct printer *printer, const Step__Output *output, size_t cost)
{
    struct item item = {.kind = OUTPUT, .cost = cost, .size = output->data.len};
    item.rank = output->rank;
    item.is_error = output->is_error;
    submit(printer, &item, output->data.data);
}

void printer_say(struct printer *printer, const char *text)
{
    submit(printer, &(struct item){.kind = REMARK, .size = strlen(text)}, text);
}

void printer_finish(struct printer *printer, const char *last_words)
{
    size_t size = last_words ? strlen(last_words) : 0;
    if (printer->lines || size)
        submit(printer, &(struct item){.kind = LAST_WORDS, .size = size}, last_words);
    else
        printer->news.finished = true;
}

int printer_fd(const struct printer *printer)
{
    return printer->bell;
}

struct printer_news printer_poll(struct printer *printer)
{
    eventfd_t rings;
    if (printer->bell >= 0)
        eventfd_read(printer->bell, &rings);
    pthread_mutex_lock(&printer->lock);
    struct printer_news news = printer->news;
    printer->news.credit = 0;
    pthread_mutex_unlock(&printer->lock);
    return news;
}
