#include "client/cli/imagined_rank.h"

#include <assert.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "proto/hosts/addresses.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    EXAMPLE_PORT = 29500
};

/* Reserved for documentation by RFC 5737, so nobody takes it for a real one. */
#define EXAMPLE_ADDRESS "192.0.2.1"
#define EXAMPLE_INTERFACE "eth0"

#define NUMBER(field, least, max) offsetof(struct facts, field), least, max

static const struct fact_option {
    enum fact fact;
    const char *name;
    const char *value_name;
    const char *help;
    size_t offset;
    int32_t least;
    int32_t max; /* 0 for text */
} fact_options[] = {
    {FACT_RANK, "--rank", "R", "the rank to explain (default 0)",
     NUMBER(rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_SIZE, "--size", "N", "the number of ranks (default: just enough)",
     NUMBER(size, 1, FACTS_MAX_RANKS)},
    {FACT_LOCAL_RANK, "--local-rank", "R", "its rank on its node",
     NUMBER(local_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_LOCAL_SIZE, "--local-size", "N", "the ranks on its node (default: an even share)",
     NUMBER(local_size, 1, FACTS_MAX_RANKS)},
    {FACT_HOST, "--host", "NAME", "its host (default: this one)", 0, 0, 0},
    {FACT_NODE_RANK, "--node-rank", "R", "its node's number",
     NUMBER(node_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_NODES, "--nodes", "N", "the number of nodes", NUMBER(nodes, 1, FACTS_MAX_RANKS)},
    {FACT_CROSS_RANK, "--cross-rank", "R", "its node's number among those with its local rank",
     NUMBER(cross_rank, 0, FACTS_MAX_RANKS - 1)},
    {FACT_CROSS_SIZE, "--cross-size", "N", "the number of those nodes",
     NUMBER(cross_size, 1, FACTS_MAX_RANKS)},
    {FACT_ROOT_HOST, "--root-host", "NAME", "where rank 0 runs (default: on its host)", 0, 0, 0},
    {FACT_ROOT_ADDR, "--root-addr", "ADDRESS", "that node's address, in figures", 0, 0, 0},
    {FACT_INTERFACE, "--interface", "NAME", "the interface by which its node reaches that", 0, 0,
     0},
    {FACT_PORT, "--port", "PORT", "the launch's free port", NUMBER(port, 1, UINT16_MAX)},
    {FACT_LAUNCHER, "--launcher", "NAME", "what starts it", 0, 0, 0},
    {FACT_APP, "--app", "A", "its program's number in the launch",
     NUMBER(app, 0, FACTS_MAX_RANKS - 1)},
};

static_assert(COUNT_OF(fact_options) + 1 == IMAGINED_RANK_OPTIONS, "one for each, and --app-sizes");

void imagined_rank_options(struct imagined_rank *rank,
                           struct option_spec options[IMAGINED_RANK_OPTIONS])
{
    for (size_t i = 0; i < COUNT_OF(fact_options); i++) {
        const struct fact_option *each = &fact_options[i];
        options[i] = (struct option_spec){each->name, NULL, each->value_name, each->help,
                                          .value = &rank->typed[each->fact]};
    }
    options[COUNT_OF(fact_options)] =
        (struct option_spec){"--app-sizes", NULL, "N,N...", "the ranks of each program",
                             .value = &rank->typed_app_sizes};
}

static int read_typed(struct imagined_rank *rank, struct error *error)
{
    const char **given = rank->given;
    for (size_t i = 0; i < COUNT_OF(fact_options); i++) {
        const struct fact_option *option = &fact_options[i];
        const char *text = rank->typed[option->fact];
        if (text)
            *given++ = fact_name(option->fact);
        if (!text || !option->max)
            continue;
        int32_t number = (int32_t)text_number(text, option->max);
        if (number < option->least)
            return error_set(error, "%s takes a number from %d to %d, not '%.40s'", option->name,
                             option->least, option->max, text);
        memcpy((char *)&rank->facts + option->offset, &number, sizeof number);
    }
    if (rank->typed[FACT_ROOT_ADDR] && rank->typed[FACT_PORT])
        *given = fact_name(FACT_ROOT_ENDPOINT);
    return 0;
}

/* Also settles the size and the app, which follow from them. */
static int read_app_sizes(struct imagined_rank *rank, struct error *error)
{
    struct facts *facts = &rank->facts;
    char *copy = xstrdup(rank->typed_app_sizes);
    int64_t total = 0;
    int32_t app = 0;
    for (char *rest = copy; rest && total >= 0;) {
        int64_t size = text_number(strsep(&rest, ","), FACTS_MAX_RANKS - total);
        total = size < 1 ? -1 : total + size;
        app += total <= facts->rank;
        *(uint32_t *)check_oom(buffer_extend(&rank->app_sizes, sizeof(uint32_t))) = (uint32_t)size;
    }
    free(copy);
    if (total < 0)
        return error_set(error, "--app-sizes takes numbers of ranks, as in 2,6");
    if ((rank->typed[FACT_SIZE] && facts->size != total) ||
        (rank->typed[FACT_APP] && facts->app != app))
        return error_set(error,
                         "--app-sizes makes the size %lld and the app %d; leave out --size "
                         "and --app",
                         (long long)total, app);
    facts->size = (int32_t)total;
    facts->app = app;
    facts->app_sizes = (const uint32_t *)rank->app_sizes.data;
    facts->app_count = rank->app_sizes.size / sizeof(uint32_t);
    return 0;
}

static void assume(int32_t *fact, int32_t value)
{
    if (*fact == FACT_UNKNOWN)
        *fact = value;
}

static int32_t share(int32_t whole, int32_t parts)
{
    return (whole + parts - 1) / parts;
}

/* Nodes are filled one after another, and there are as few as what was typed allows. */
static void assume_numbers(struct facts *facts)
{
    assume(&facts->size, MAX(MAX(facts->rank, MAX(facts->local_rank, facts->node_rank)) + 1,
                             MAX(facts->local_size, facts->nodes)));
    int32_t fewest_nodes = MAX(1, MAX(facts->nodes, facts->node_rank + 1));
    assume(&facts->local_size, MAX(share(facts->size, fewest_nodes), facts->local_rank + 1));
    int32_t per_node = MAX(facts->local_size, 1);
    assume(&facts->nodes, MAX(share(facts->size, per_node), fewest_nodes));
    assume(&facts->local_rank, facts->rank % per_node);
    assume(&facts->node_rank, MIN(facts->rank / per_node, facts->nodes - 1));
    int32_t nodes_with_local_rank = share(facts->size - facts->local_rank, per_node);
    assume(&facts->cross_rank, facts->cross_size == FACT_UNKNOWN
                                   ? facts->node_rank
                                   : MIN(facts->node_rank, facts->cross_size - 1));
    assume(&facts->cross_size,
           MAX(MIN(nodes_with_local_rank, facts->nodes), facts->cross_rank + 1));
    assume(&facts->app, 0);
    assume(&facts->port, EXAMPLE_PORT);
}

static int check_below(const char *name, int32_t number, const char *bound_name, int32_t bound,
                       struct error *error)
{
    if (number < bound)
        return 0;
    return error_set(error, "%s counts from 0, so it must be below %s, which is %d", name,
                     bound_name, bound);
}

static const char *typed_or(const struct imagined_rank *rank, enum fact fact, const char *assumed)
{
    return rank->typed[fact] ? rank->typed[fact] : assumed;
}

int imagined_rank_settle(struct imagined_rank *rank, struct error *error)
{
    struct facts *facts = &rank->facts;
    *facts = FACTS_NONE;
    facts->rank = 0;
    if (read_typed(rank, error) < 0 || (rank->typed_app_sizes && read_app_sizes(rank, error) < 0))
        return -1;
    assume_numbers(facts);
    gethostname(rank->own_host, sizeof rank->own_host - 1);
    facts->host = typed_or(rank, FACT_HOST, rank->own_host);
    facts->root_host = typed_or(rank, FACT_ROOT_HOST, facts->host);
    facts->root_addr = typed_or(rank, FACT_ROOT_ADDR, EXAMPLE_ADDRESS);
    facts->interface = typed_or(rank, FACT_INTERFACE, EXAMPLE_INTERFACE);
    facts->launcher = typed_or(rank, FACT_LAUNCHER, "explain");
    if (!address_parse(facts->root_addr, 0, &(struct sockaddr_storage){0}))
        return error_set(error,
                         "--root-addr takes an address such as 10.0.0.1 or fd00::1, not '%.60s'",
                         facts->root_addr);
    if (check_below("--cross-rank", facts->cross_rank, "--cross-size", facts->cross_size, error) <
        0)
        return -1;
    if (check_below("--rank", facts->rank, "--size", facts->size, error) < 0 ||
        check_below("--local-rank", facts->local_rank, "--local-size", facts->local_size, error) <
            0)
        return -1;
    return check_below("--node-rank", facts->node_rank, "--nodes", facts->nodes, error);
}

void imagined_rank_release(struct imagined_rank *rank)
{
    buffer_release(&rank->app_sizes);
}
