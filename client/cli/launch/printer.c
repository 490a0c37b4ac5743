/* The loop queues items, the thread writes them, and a uv_async_t carries the progress back.
 * uv_queue_work won't do: it starts a whole pool of threads, which every launch would wait for,
 * and it aborts where a limit forbids that. */
#include "client/cli/launch/printer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "client/cli/launch/console.h"
#include "proto/util/io.h"
#include "proto/util/program.h"

enum {
    PROMPT_DELAY_MS = 150, /* how long an unfinished line waits for its end before it is shown */
    NS_PER_MS = 1000 * 1000,
};

enum print_kind {
    PRINT_OUTPUT,
    PRINT_MESSAGE,
    PRINT_FINISH, /* its data is a message too, and may be empty */
};

struct print_item {
    STAILQ_ENTRY(print_item) next;
    enum print_kind kind;
    uint32_t spawn;
    uint32_t rank;
    bool is_error;
    size_t credit;
    size_t size;
    char data[]; /* with a NUL after it */
};

struct printer {
    struct lines_options options;
    printer_progress_fn *on_progress;
    void *arg;
    uv_async_t progress_ready;
    uv_thread_t thread;
    struct lines *lines; /* NULL until the thread starts, and then the thread's alone */

    uv_mutex_t lock; /* guards what follows */
    uv_cond_t item_ready;
    STAILQ_HEAD(, print_item) items;
    struct printer_progress progress;
};

static void on_progress_ready(uv_async_t *handle)
{
    struct printer *printer = handle->data;
    uv_mutex_lock(&printer->lock);
    struct printer_progress progress = printer->progress;
    printer->progress.credit = 0;
    printer->progress.spawned_credit = 0;
    uv_mutex_unlock(&printer->lock);
    printer->on_progress(printer->arg, &progress);
}

struct printer *printer_create(uv_loop_t *loop, const struct lines_options *options,
                               printer_progress_fn *on_progress, void *arg)
{
    struct printer *printer = xcalloc(1, sizeof *printer);
    printer->options = *options;
    printer->on_progress = on_progress;
    printer->arg = arg;
    STAILQ_INIT(&printer->items);
    check_oom_status(uv_mutex_init(&printer->lock));
    check_oom_status(uv_cond_init(&printer->item_ready));
    check_oom_status(uv_async_init(loop, &printer->progress_ready, on_progress_ready));
    printer->progress_ready.data = printer;
    return printer;
}

static void free_printer(uv_handle_t *handle)
{
    free(handle->data);
}

void printer_close(struct printer *printer)
{
    if (printer->lines) {
        uv_thread_join(&printer->thread);
        lines_destroy(printer->lines);
    }
    uv_cond_destroy(&printer->item_ready);
    uv_mutex_destroy(&printer->lock);
    uv_close((uv_handle_t *)&printer->progress_ready, free_printer);
}

static void report_progress(struct printer *printer, struct printer_progress more)
{
    uv_mutex_lock(&printer->lock);
    printer->progress.credit += more.credit;
    printer->progress.spawned_credit += more.spawned_credit;
    printer->progress.finished = more.finished;
    if (more.write_error)
        printer->progress.write_error = more.write_error;
    uv_mutex_unlock(&printer->lock);
    uv_async_send(&printer->progress_ready);
}

/* Returns the next item, for the caller to free, or NULL once the deadline has passed. A deadline
 * of 0 is none. */
static struct print_item *wait_for_item(struct printer *printer, int64_t deadline_ms)
{
    uv_mutex_lock(&printer->lock);
    while (STAILQ_EMPTY(&printer->items)) {
        if (!deadline_ms) {
            uv_cond_wait(&printer->item_ready, &printer->lock);
            continue;
        }
        int64_t left_ms = deadline_ms - io_now_ms();
        if (left_ms <= 0)
            break;
        uv_cond_timedwait(&printer->item_ready, &printer->lock, (uint64_t)left_ms * NS_PER_MS);
    }
    struct print_item *item = STAILQ_FIRST(&printer->items);
    if (item)
        STAILQ_REMOVE_HEAD(&printer->items, next);
    uv_mutex_unlock(&printer->lock);
    return item;
}

/* Returns 0, or the errno of a write that failed. */
static int write_item(struct lines *lines, const struct print_item *item)
{
    console_hide_progress();
    if (item->kind == PRINT_OUTPUT)
        return lines_add(lines, item->spawn, item->rank, item->is_error, item->data, item->size);

    int write_error = 0;
    if (item->kind == PRINT_FINISH)
        write_error = lines_finish(lines);
    if (item->size) {
        lines_end_stderr_line(lines);
        log_error("%s", item->data);
    }
    return write_error;
}

static void run_thread(void *arg)
{
    struct printer *printer = arg;
    int64_t prompts_due = 0;
    bool finished = false;
    while (!finished) {
        struct print_item *item = wait_for_item(printer, prompts_due);
        if (item) {
            int write_error = write_item(printer->lines, item);
            finished = item->kind == PRINT_FINISH;
            struct printer_progress progress = {.write_error = write_error, .finished = finished};
            *(item->spawn ? &progress.spawned_credit : &progress.credit) = item->credit;
            report_progress(printer, progress);
            free(item);
        }
        if (prompts_due && io_now_ms() >= prompts_due) {
            lines_show_prompts(printer->lines);
            prompts_due = 0;
        }
        if (!prompts_due && lines_have_prompts(printer->lines))
            prompts_due = io_now_ms() + PROMPT_DELAY_MS;
    }
}

static void queue_item(struct printer *printer, const struct print_item *header, const void *data)
{
    struct print_item *item = check_oom(malloc(sizeof *item + header->size + 1));
    *item = *header;
    if (header->size)
        memcpy(item->data, data, header->size);
    item->data[header->size] = '\0';

    if (!printer->lines) {
        printer->lines = lines_create(&printer->options);
        if (uv_thread_create(&printer->thread, run_thread, printer) < 0)
            _exit(log_error("can't start a thread to write the output; see ulimit -u and -n"));
    }
    uv_mutex_lock(&printer->lock);
    STAILQ_INSERT_TAIL(&printer->items, item, next);
    uv_mutex_unlock(&printer->lock);
    uv_cond_signal(&printer->item_ready);
}

void printer_add_output(struct printer *printer, uint32_t spawn, const Step__Output *output,
                        size_t credit)
{
    struct print_item header = {
        .kind = PRINT_OUTPUT,
        .spawn = spawn,
        .rank = output->rank,
        .is_error = output->is_error,
        .credit = credit,
        .size = output->data.len,
    };
    queue_item(printer, &header, output->data.data);
}

void printer_add_message(struct printer *printer, const char *text)
{
    queue_item(printer, &(struct print_item){.kind = PRINT_MESSAGE, .size = strlen(text)}, text);
}

void printer_finish(struct printer *printer, const char *message)
{
    size_t size = message ? strlen(message) : 0;
    /* A job that printed nothing never pays for the thread. */
    if (!printer->lines && size == 0)
        report_progress(printer, (struct printer_progress){.finished = true});
    else
        queue_item(printer, &(struct print_item){.kind = PRINT_FINISH, .size = size}, message);
}
