/* However the ranks' output is cut into chunks and interleaved, it comes out in whole lines. */
/* Also compile: client/cli/launch/lines.c */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "client/cli/launch/lines.h"
#include "proto/util/io.h"

enum {
    RANKS = 5,
    CHUNK = 64 * 1024,
};

static size_t random_below(unsigned *seed, size_t limit)
{
    return (size_t)rand_r(seed) % limit;
}

/* Each rank writes only its own letter. The long lines don't all fit in memory. */
static void generate_lines(struct buffer *text, int rank, unsigned *seed)
{
    for (int line = 0; line < 60; line++) {
        size_t length = 1 + random_below(seed, line % 20 == 3 ? 1500000 : 300);
        memset(buffer_extend(text, length), 'a' + rank, length);
        buffer_add_char(text, '\n');
    }
}

static void write_in_random_chunks(const struct buffer *texts, int fd, bool label, unsigned *seed)
{
    const struct lines_target target = {.fds = {fd, fd}};
    struct lines *lines = lines_create(&(struct lines_options){&target, 1, RANKS, .label = label});
    size_t sent[RANKS] = {0};
    int left = RANKS;
    while (left > 0) {
        uint32_t rank = (uint32_t)random_below(seed, RANKS);
        size_t size = 1 + random_below(seed, random_below(seed, 2) ? CHUNK : 200);
        if (size > texts[rank].size - sent[rank])
            size = texts[rank].size - sent[rank];
        assert_int_equal(lines_add(lines, 0, rank, rank % 2, texts[rank].data + sent[rank], size),
                         0);
        sent[rank] += size;
        if (size > 0 && sent[rank] == texts[rank].size)
            left--;
    }
    assert_int_equal(lines_finish(lines), 0);
    lines_destroy(lines);
}

static void assert_whole_lines(const struct buffer *texts, const struct buffer *output, bool label)
{
    size_t matched[RANKS] = {0};
    for (const char *line = output->data, *end; *line; line = end + 1) {
        end = strchr(line, '\n');
        int rank = line[label ? 3 : 0] - 'a';
        assert_in_range(rank, 0, RANKS - 1);
        if (label) {
            assert_memory_equal(line, ((char[]){(char)('0' + rank), ':', ' '}), 3);
            line += 3;
        }
        size_t length = (size_t)(end + 1 - line);
        assert_true(length <= texts[rank].size - matched[rank]);
        assert_int_equal(memcmp(line, texts[rank].data + matched[rank], length), 0);
        matched[rank] += length;
    }
    for (int rank = 0; rank < RANKS; rank++)
        assert_int_equal(matched[rank], texts[rank].size);
}

static void lines_come_out_whole_and_in_order(void **state)
{
    for (unsigned round = 0; round < 6; round++) {
        unsigned seed = round;
        struct buffer texts[RANKS] = {0};
        struct buffer output = {0};
        int fd = memfd_create("output", 0);
        for (int rank = 0; rank < RANKS; rank++)
            generate_lines(&texts[rank], rank, &seed);
        write_in_random_chunks(texts, fd, round % 2, &seed);
        assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
        assert_int_equal(io_read_all(fd, &output), 0);
        assert_whole_lines(texts, &output, round % 2);
        close(fd);
        buffer_release(&output);
        for (int rank = 0; rank < RANKS; rank++)
            buffer_release(&texts[rank]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(lines_come_out_whole_and_in_order)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
