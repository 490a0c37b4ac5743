/* Each rank has two streams, and all the streams that lead to one file share a line_sink, which
 * knows whose line is open there. Small pieces are gathered into a batch, which is written before
 * each public function returns, so it never holds bytes for two files. */
#include "client/cli/launch/lines.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/buffer.h"
#include "proto/util/program.h"
#include "proto/util/table.h"

enum {
    MAX_IN_MEMORY = 2 * 1024 * 1024, /* of all held lines together */
    MIN_SPILL = 4096,                /* a held line up to this size is never worth a file */
    SPILL_READ_SIZE = 64 * 1024,
    MAX_BATCH = 128 * 1024,
    MAX_PROMPT_LENGTH = 1024,
};

struct line_sink {
    int fd;
    bool is_terminal;
    const struct rank_stream *unfinished; /* whose line was begun there */
};

struct rank_stream {
    struct line_sink *sink;
    struct rank_stream *next; /* among those of spawned jobs */
    char key[32];             /* only they have one */
    uint32_t spawn;
    uint32_t rank;
    int spill_fd; /* an unlinked file with the start of the held line, or -1 */
    size_t spilled;
    struct buffer held; /* the rest of that line */
    bool is_prompt;
    bool is_listed; /* in `prompts`, though it may have stopped being one */
    struct rank_stream *next_prompt;
};

struct lines {
    struct lines_options options;
    struct line_sink *sinks; /* one for each file */
    size_t sink_count;
    struct line_sink **sink_of;   /* two for each target */
    struct rank_stream **streams; /* two for each rank, made at first use */
    struct table spawned_by_key;
    struct rank_stream *spawned; /* oldest first */
    struct rank_stream **spawned_end;
    struct rank_stream *prompts;
    int label_width;
    size_t in_memory;
    struct buffer batch;
    int write_error; /* an errno; once it is set, nothing more is written */
};

static bool is_one_file(int one, int other)
{
    struct stat first;
    struct stat second;
    if (one == other)
        return true;
    if (fstat(one, &first) < 0 || fstat(other, &second) < 0)
        return false;
    return first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

static struct line_sink *find_sink(struct lines *lines, int fd)
{
    for (size_t i = 0; i < lines->sink_count; i++)
        if (is_one_file(lines->sinks[i].fd, fd))
            return &lines->sinks[i];
    lines->sinks[lines->sink_count] = (struct line_sink){.fd = fd, .is_terminal = isatty(fd)};
    return &lines->sinks[lines->sink_count++];
}

struct lines *lines_create(const struct lines_options *options)
{
    struct lines *lines = xcalloc(1, sizeof *lines);
    lines->options = *options;
    lines->spawned_end = &lines->spawned;
    lines->sinks = xcalloc(options->target_count * 2, sizeof *lines->sinks);
    lines->sink_of = xcalloc(options->target_count * 2, sizeof(struct line_sink *));
    for (size_t i = 0; i < options->target_count * 2; i++)
        lines->sink_of[i] = find_sink(lines, options->targets[i / 2].fds[i % 2]);
    lines->streams = xcalloc((size_t)options->ranks * 2, sizeof(struct rank_stream *));
    lines->label_width = snprintf(NULL, 0, "%u", options->ranks - 1);
    return lines;
}

static void destroy_stream(struct rank_stream *stream)
{
    if (stream->spill_fd >= 0)
        close(stream->spill_fd);
    buffer_release(&stream->held);
    free(stream);
}

void lines_destroy(struct lines *lines)
{
    for (size_t i = 0; i < (size_t)lines->options.ranks * 2; i++)
        if (lines->streams[i])
            destroy_stream(lines->streams[i]);
    for (struct rank_stream *stream = lines->spawned, *next; stream; stream = next) {
        next = stream->next;
        destroy_stream(stream);
    }
    table_release(&lines->spawned_by_key);
    buffer_release(&lines->batch);
    free(lines->streams);
    free(lines->sink_of);
    free(lines->sinks);
    free(lines);
}

/* Whoever shares the descriptor may have made it non-blocking. */
static void write_now(struct lines *lines, int fd, const char *data, size_t size)
{
    while (size && !lines->write_error) {
        ssize_t written = write(fd, data, size);
        if (written >= 0) {
            data += written;
            size -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            lines->write_error = errno;
        }
    }
}

static void flush_batch(struct lines *lines, const struct line_sink *sink)
{
    write_now(lines, sink->fd, lines->batch.data, lines->batch.size);
    if (lines->batch.size)
        buffer_truncate(&lines->batch, 0);
}

static void put_bytes(struct lines *lines, const struct line_sink *sink, const char *data,
                      size_t size)
{
    if (lines->batch.size + size > MAX_BATCH)
        flush_batch(lines, sink);
    if (size > MAX_BATCH)
        write_now(lines, sink->fd, data, size);
    else
        check_oom_status(buffer_append(&lines->batch, data, size));
}

/* Another stream's open line is ended first where it is read by a person or has a label. */
static void begin_line(struct lines *lines, struct rank_stream *stream)
{
    struct line_sink *sink = stream->sink;
    if (sink->unfinished == stream)
        return;
    if (sink->unfinished && (lines->options.label || sink->is_terminal))
        put_bytes(lines, sink, "\n", 1);
    if (lines->options.label) {
        char label[32];
        int length = stream->spawn
                         ? snprintf(label, sizeof label, "%u.%u: ", stream->spawn, stream->rank)
                         : snprintf(label, sizeof label, "%*u: ", lines->label_width, stream->rank);
        put_bytes(lines, sink, label, (size_t)length);
    }
    sink->unfinished = stream;
}

static void put_spilled(struct lines *lines, struct rank_stream *stream)
{
    char piece[SPILL_READ_SIZE];
    size_t at = 0;
    while (at < stream->spilled) {
        size_t left = stream->spilled - at;
        ssize_t got =
            pread(stream->spill_fd, piece, left < sizeof piece ? left : sizeof piece, (off_t)at);
        if (got <= 0) {
            lines->write_error = EIO;
            break;
        }
        put_bytes(lines, stream->sink, piece, (size_t)got);
        at += (size_t)got;
    }
    close(stream->spill_fd);
    stream->spill_fd = -1;
    stream->spilled = 0;
}

static void put_held(struct lines *lines, struct rank_stream *stream)
{
    if (!stream->held.size && !stream->spilled)
        return;
    begin_line(lines, stream);
    if (stream->spill_fd >= 0)
        put_spilled(lines, stream);
    put_bytes(lines, stream->sink, stream->held.data, stream->held.size);
    lines->in_memory -= stream->held.size;
    buffer_release(&stream->held);
    stream->is_prompt = false;
}

/* The data ends with a newline. */
static void put_lines(struct lines *lines, struct rank_stream *stream, const char *data,
                      size_t size)
{
    while (size > 0) {
        /* Without labels, all the lines can go as one piece. */
        size_t length = size;
        if (lines->options.label)
            length = (size_t)((const char *)memchr(data, '\n', size) - data) + 1;
        begin_line(lines, stream);
        put_bytes(lines, stream->sink, data, length);
        data += length;
        size -= length;
        stream->sink->unfinished = NULL;
    }
}

static int open_spill(void)
{
    const char *folder = getenv("TMPDIR");
    char *path = xasprintf("%s/rankenv-line.XXXXXX", folder && *folder ? folder : "/tmp");
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    free(path);
    return fd;
}

/* Moves the held bytes to the stream's file. Returns false if they must stay in memory. */
static bool spill_held(struct lines *lines, struct rank_stream *stream)
{
    struct buffer *held = &stream->held;
    if (stream->spill_fd < 0)
        stream->spill_fd = open_spill();
    if (stream->spill_fd < 0 || stream->spilled + held->size > LINES_MAX_LENGTH)
        return false;
    ssize_t written = pwrite(stream->spill_fd, held->data, held->size, (off_t)stream->spilled);
    if (written != (ssize_t)held->size)
        return false;
    stream->spilled += held->size;
    lines->in_memory -= held->size;
    buffer_release(held);
    return true;
}

static void hold_bytes(struct lines *lines, struct rank_stream *stream, const char *data,
                       size_t size)
{
    check_oom_status(buffer_append(&stream->held, data, size));
    lines->in_memory += size;
    if (lines->in_memory <= MAX_IN_MEMORY || stream->held.size <= MIN_SPILL)
        return;
    /* With nowhere to keep it, a torn line is better than a lost one. */
    if (!spill_held(lines, stream))
        put_held(lines, stream);
}

/* Only rank 0 has input to prompt for, but any rank may draw a progress bar with "\r". */
static bool looks_like_prompt(const struct rank_stream *stream, size_t written)
{
    if (!stream->sink->is_terminal || !stream->held.size)
        return false;
    /* A rank's stdio cuts lines too when its buffer fills, but it doesn't write so little. */
    if (written >= MAX_PROMPT_LENGTH)
        return false;
    return (!stream->spawn && stream->rank == 0) ||
           memchr(stream->held.data, '\r', stream->held.size);
}

static void note_prompt(struct lines *lines, struct rank_stream *stream, size_t written)
{
    stream->is_prompt = looks_like_prompt(stream, written);
    if (stream->is_prompt && !stream->is_listed) {
        stream->is_listed = true;
        stream->next_prompt = lines->prompts;
        lines->prompts = stream;
    }
}

static struct rank_stream *find_stream(struct lines *lines, uint32_t rank, bool is_error)
{
    struct rank_stream **stream = &lines->streams[(size_t)rank * 2 + is_error];
    if (!*stream) {
        size_t target = lines->options.target_count - 1;
        while (lines->options.targets[target].first_rank > rank)
            target--;
        *stream = xcalloc(1, sizeof **stream);
        **stream = (struct rank_stream){
            .sink = lines->sink_of[target * 2 + is_error], .rank = rank, .spill_fd = -1};
    }
    return *stream;
}

static struct rank_stream *find_spawned_stream(struct lines *lines, uint32_t spawn, uint32_t rank,
                                               bool is_error)
{
    struct rank_stream wanted = {
        .sink = lines->sink_of[is_error], .spawn = spawn, .rank = rank, .spill_fd = -1};
    snprintf(wanted.key, sizeof wanted.key, "%u.%u.%d", spawn, rank, is_error);
    struct rank_stream *stream = table_get(&lines->spawned_by_key, wanted.key);
    if (stream)
        return stream;
    stream = xcalloc(1, sizeof *stream);
    *stream = wanted;
    check_oom_status(table_put(&lines->spawned_by_key, stream->key, stream));
    *lines->spawned_end = stream;
    lines->spawned_end = &stream->next;
    return stream;
}

int lines_add(struct lines *lines, uint32_t spawn, uint32_t rank, bool is_error, const char *data,
              size_t size)
{
    if (size == 0 || (!spawn && rank >= lines->options.ranks))
        return lines->write_error;
    struct rank_stream *stream = spawn ? find_spawned_stream(lines, spawn, rank, is_error)
                                       : find_stream(lines, rank, is_error);
    if (!spawn && rank == 0 && lines->options.passes_rank_0) {
        write_now(lines, stream->sink->fd, data, size);
        stream->sink->unfinished = data[size - 1] == '\n' ? NULL : stream;
        return lines->write_error;
    }
    const char *last = memrchr(data, '\n', size);
    size_t whole = last ? (size_t)(last - data) + 1 : 0;
    if (whole) {
        put_held(lines, stream);
        put_lines(lines, stream, data, whole);
    }
    if (whole < size)
        hold_bytes(lines, stream, data + whole, size - whole);
    note_prompt(lines, stream, size);
    flush_batch(lines, stream->sink);
    return lines->write_error;
}

bool lines_have_prompts(const struct lines *lines)
{
    return lines->prompts != NULL;
}

int lines_show_prompts(struct lines *lines)
{
    for (; lines->prompts; lines->prompts = lines->prompts->next_prompt) {
        struct rank_stream *stream = lines->prompts;
        stream->is_listed = false;
        if (stream->is_prompt)
            put_held(lines, stream);
        flush_batch(lines, stream->sink);
    }
    return lines->write_error;
}

static void end_line(struct lines *lines, struct line_sink *sink)
{
    if (sink->unfinished)
        write_now(lines, sink->fd, "\n", 1);
    sink->unfinished = NULL;
}

void lines_end_stderr_line(struct lines *lines)
{
    for (size_t i = 0; i < lines->options.target_count; i++)
        if (lines->options.targets[i].fds[1] == STDERR_FILENO)
            end_line(lines, lines->sink_of[i * 2 + 1]);
}

int lines_finish(struct lines *lines)
{
    for (size_t i = 0; i < (size_t)lines->options.ranks * 2; i++) {
        if (lines->streams[i]) {
            put_held(lines, lines->streams[i]);
            flush_batch(lines, lines->streams[i]->sink);
        }
    }
    for (struct rank_stream *stream = lines->spawned; stream; stream = stream->next) {
        put_held(lines, stream);
        flush_batch(lines, stream->sink);
    }
    for (size_t i = 0; lines->options.label && i < lines->sink_count; i++)
        end_line(lines, &lines->sinks[i]);
    return lines->write_error;
}
