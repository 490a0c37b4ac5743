/* What maps and host lists cost, and whether it grows in proportion. Exits 1 if a bound is missed.
 * Each figure is the least processor time of several runs, so other work disturbs it little. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "proto/hosts/hosts.h"
#include "proto/map/eval.h"
#include "proto/map/reader.h"
#include "proto/util/text.h"

enum {
    FEW_RULES = 10000,
    MANY_RULES = 100000,
    MAX_GROWTH = 15, /* in time, for ten times the rules */
    RUNS = 7,
    MAX_HOSTS_MS = 1000, /* these two are for a million hosts */
    MAX_HOSTS_KIB = 100 * 1000,
};

/* In `lines`, each # becomes the number of the repeat. */
static const struct shape {
    const char *name;
    const char *lines;
    int rules;
} shapes[] = {
    {"variables", "NAME_#=\"value #\"\n", 1},
    {"a scope for each rule", "[rank=0-# host=n[1-1000]]\nNAME_#=1\n", 1},
    {"prepends to one name", "separator ''\nprepend LIST=x\n", 1},
    {"variables and unset globs", "NAME_#_A=1\nunset NAME_*_#_B*\n", 2},
    {"clean and keep globs", "keep *_#_*\nclean\n", 2},
    {"templates", "template NAME_#=${NO_#:-$RANKENV_RANK}\n", 1},
    {"roles and their sizes", "role r#=#-\ntemplate N_#=$RANKENV_SIZE_r#\n", 2},
};

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static double min_of(double a, double b)
{
    return a < b ? a : b;
}

static void require(bool done, const struct error *error)
{
    if (!done) {
        fprintf(stderr, "bench_maps: %s\n", error->text);
        exit(2);
    }
}

static struct buffer write_map(const struct shape *shape, int rules)
{
    struct buffer text = {0};
    for (int i = 0; i < rules / shape->rules; i++) {
        for (const char *next = shape->lines; *next; next++) {
            if (*next == '#')
                buffer_format(&text, "%d", i + 1);
            else
                buffer_add_char(&text, *next);
        }
    }
    return text;
}

static struct buffer parse_and_encode(const struct buffer *text)
{
    struct error error;
    struct buffer bytes = {0};
    struct map *map = map_from_text("bench.env", text->data, text->size, NULL, &error);
    require(map && map_encode(map, &bytes, &error) == 0, &error);
    map_destroy(map);
    return bytes;
}

static void decode_and_evaluate(const struct buffer *bytes, const struct env *before)
{
    struct error error;
    struct facts facts = FACTS_NONE;
    facts.rank = 0;
    facts.size = MANY_RULES;
    facts.host = "n500";
    struct map *map = map_decode(bytes->data, bytes->size, &error);
    require(map, &error);
    struct env *after = map_eval(map, &facts, before, NULL, &error);
    require(after && env_array(after), &error);
    env_destroy(after);
    map_destroy(map);
}

/* Times the head's work and a rank's in a new process, as in real use. In one process a small
 * map would find its memory ready from the last run, while malloc returns a large one's to the
 * kernel. */
static double time_whole_path(const struct buffer *text, const struct env *before)
{
    struct error error = {.text = "the measuring process failed"};
    int ends[2];
    require(pipe(ends) == 0 && fflush(stdout) == 0, &error);
    double spent = 0;
    pid_t child = fork();
    if (child == 0) {
        double start = now_ms();
        struct buffer bytes = parse_and_encode(text);
        decode_and_evaluate(&bytes, before);
        spent = now_ms() - start;
        _exit(write(ends[1], &spent, sizeof spent) < 0);
    }
    close(ends[1]);
    require(read(ends[0], &spent, sizeof spent) == sizeof spent, &error);
    close(ends[0]);
    waitpid(child, NULL, 0);
    return spent;
}

static bool measure_growth(const struct shape *shape, const struct env *before)
{
    struct buffer few = write_map(shape, FEW_RULES);
    struct buffer many = write_map(shape, MANY_RULES);
    double few_ms = DBL_MAX;
    double many_ms = DBL_MAX;
    for (int run = 0; run < RUNS; run++) {
        few_ms = min_of(few_ms, time_whole_path(&few, before));
        many_ms = min_of(many_ms, time_whole_path(&many, before));
    }
    printf("| %s | %.1f ms | %.0f ms | %.1f |\n", shape->name, few_ms, many_ms, many_ms / few_ms);
    buffer_release(&few);
    buffer_release(&many);
    return many_ms <= MAX_GROWTH * few_ms;
}

static void measure_one_rank(const struct env *before)
{
    struct buffer text = write_map(&shapes[0], 100);
    struct buffer bytes = parse_and_encode(&text);
    double least = DBL_MAX;
    for (int run = 0; run < 1000; run++) {
        double start = now_ms();
        decode_and_evaluate(&bytes, before);
        least = min_of(least, now_ms() - start);
    }
    printf("Decoding and evaluating 100 variables over 100 inherited: %.0f us\n", least * 1e3);
    buffer_release(&bytes);
    buffer_release(&text);
}

/* It goes first, while the peak of memory is its own. */
static bool measure_hosts(void)
{
    struct error error;
    struct hosts hosts = {0};
    double start = now_ms();
    require(hosts_expand(&hosts, "node[0000001-1000000]", &error) == 0, &error);
    double spent = now_ms() - start;
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("Expanding a million hosts: %.0f ms, %ld MiB\n", spent, usage.ru_maxrss / 1024);
    hosts_release(&hosts);
    return spent < MAX_HOSTS_MS && usage.ru_maxrss < MAX_HOSTS_KIB;
}

int main(void)
{
    struct env *before = env_create(NULL);
    for (int i = 0; i < 100; i++) {
        char name[32];
        snprintf(name, sizeof name, "INHERITED_%d", i);
        env_set(before, name, "some value");
    }
    bool within = measure_hosts();
    measure_one_rank(before);
    puts("\n| Parse, encode, decode, evaluate | 10,000 rules | 100,000 | Ratio "
         "|\n|---|---|---|---|");
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        within &= measure_growth(&shapes[i], before);
    env_destroy(before);
    return !within;
}
