/* librankenv through its public header, against a real daemon. */
#include <fcntl.h>
#include <pthread.h>
#include <rankenv.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#define LIST(...) ((const char *[]){__VA_ARGS__, NULL})
#define ENV(...) ((char *[]){__VA_ARGS__, NULL})
#define FACTS(...) ((struct rankenv_fact[]){__VA_ARGS__, {NULL, 0}})

#define assert_error(part)                                                                         \
    do {                                                                                           \
        if (!strstr(rankenv_error(), part))                                                        \
            fail_msg("'%s' is not in: %s", part, rankenv_error());                                 \
    } while (0)

static const char *value_in(char **env, const char *name)
{
    if (!env)
        return rankenv_error();
    for (size_t length = strlen(name); *env; env++)
        if (strncmp(*env, name, length) == 0 && (*env)[length] == '=')
            return *env + length + 1;
    return "(unset)";
}

static struct rankenv_map *map_of(const char *text)
{
    struct rankenv_map *map = rankenv_map_new(NULL);
    rankenv_map_parse(map, "test.env", text, strlen(text));
    return map;
}

static char *publish(const char *text, const char *const *options)
{
    struct rankenv_map *map = map_of(text);
    char *ticket = rankenv_publish(map, options, NULL);
    rankenv_map_free(map);
    return ticket;
}

static char **rank_env(const char *ticket, const char *launch, long rank, long size)
{
    return rankenv_rank_env(ticket, "test", launch, FACTS({"rank", rank}, {"size", size}),
                            ENV("LIST=/node"));
}

static void assert_rank_has(const char *ticket, const char *launch, long rank, long size,
                            const char *name, const char *value)
{
    char **env = rank_env(ticket, launch, rank, size);
    assert_string_equal(value_in(env, name), value);
    free(env);
}

static void rules_apply_in_order(void **state)
{
    char head[] = "COPIED=then";
    struct rankenv_map *map = rankenv_map_new(ENV(head));
    memset(head + strlen("COPIED="), 'x', strlen("then"));
    rankenv_map_set(map, "ODD NAME", "a\n\xff$B");
    rankenv_map_rule(map, "forward", "COPIED");
    rankenv_map_rule(map, "prepend", "LIST=/map");
    rankenv_map_rule(map, "on", "rank=1");
    rankenv_map_set(map, "LIST", "one");
    char *ticket = rankenv_publish(map, NULL, NULL);
    rankenv_map_free(map);
    assert_rank_has(ticket, "a", 0, 2, "ODD NAME", "a\n\xff$B");
    assert_rank_has(ticket, "a", 0, 2, "COPIED", "then");
    assert_rank_has(ticket, "a", 0, 2, "LIST", "/map:/node");
    assert_rank_has(ticket, "a", 1, 2, "LIST", "one");
    assert_rank_has(ticket, "a", 1, 2, "RANKENV_LAUNCHER", "test");
    free(ticket);
}

static void a_failed_map_is_never_published(void **state)
{
    struct rankenv_map *map = map_of("A=1\nprepnd B=secret\n");
    assert_int_equal(rankenv_map_set(map, "C", "3"), -1);
    assert_int_equal(rankenv_withdraw("other"), -1);
    assert_null(rankenv_publish(map, NULL, NULL));
    assert_error("test.env:2: unknown rule");
    assert_int_equal(rankenv_update("other", map), -1);
    assert_error("test.env:2: unknown rule");
    rankenv_map_free(map);
}

static void warnings_come_once(void **state)
{
    struct rankenv_map *map = map_of("A=1\n");
    assert_string_equal(rankenv_map_warnings(map), "");
    rankenv_map_rule(map, "role", "server=0");
    rankenv_map_rule(map, "env-worker", "B:1");
    char *first = strdup(rankenv_map_warnings(map));
    assert_ptr_equal(strchr(first, '\n'), first + strlen(first) - 1);
    assert_string_equal(rankenv_map_warnings(map), first);
    free(first);
    rankenv_map_free(map);
}

static void a_launch_keeps_its_version(void **state)
{
    char *ticket = publish("A=1\nB=1", LIST("name=versions"));
    struct rankenv_map *more = map_of("A=2");
    assert_rank_has(ticket, "early", 0, 2, "A", "1");
    assert_int_equal(rankenv_update("versions", more), 2);
    assert_rank_has(ticket, "early", 1, 2, "A", "1");
    assert_rank_has(ticket, "later", 0, 2, "A", "2");
    assert_rank_has(ticket, "later", 1, 2, "B", "1");
    assert_int_equal(rankenv_replace(ticket, more), 3);
    assert_rank_has("versions", "last", 0, 1, "B", "(unset)");
    assert_int_equal(rankenv_withdraw(ticket), 0);
    assert_null(rank_env(ticket, "too-late", 0, 1));
    assert_int_equal(rankenv_withdraw(ticket), -1);
    rankenv_map_free(more);
    free(ticket);
}

static void receipts_reach_the_publisher(void **state)
{
    char *ticket = publish("A=1\n[rank=2]\ntemplate B=$ABSENT", NULL);
    assert_int_equal(rankenv_check(ticket), -1);
    assert_error("no rank");
    assert_rank_has(ticket, "a", 0, 2, "A", "1");
    assert_int_equal(rankenv_check(ticket), -1);
    assert_error("not all ranks of 1 launch");
    assert_rank_has(ticket, "a", 1, 2, "A", "1");
    assert_int_equal(rankenv_check(ticket), 0);
    assert_null(rank_env(ticket, "b", 2, 3));
    assert_error("ABSENT");
    assert_int_equal(rankenv_check(ticket), -1);
    free(ticket);
}

static void a_map_applies_once(void **state)
{
    char *ticket = publish("prepend LIST=/map", NULL);
    char **outer = rank_env(ticket, "outer", 0, 1);
    char **inner =
        rankenv_rank_env(ticket, "test", "inner", FACTS({"rank", 0}, {"size", 1}), outer);
    char **own = rankenv_own_env(ticket, inner);
    assert_string_equal(value_in(own, "LIST"), "/map:/node");
    assert_string_equal(value_in(own, "RANKENV_LAUNCHER"), "test");
    free(own);
    free(inner);
    free(outer);
    free(ticket);
}

static void maps_nest(void **state)
{
    char *outer = publish("prepend LIST=/outer", NULL);
    char **hooked = rankenv_launcher_env(outer, NULL);
    assert_string_equal(value_in(hooked, "RANKENV_TICKET"), outer);
    struct rankenv_map *map = rankenv_map_new(hooked);
    rankenv_map_rule(map, "prepend", "LIST=/inner");
    rankenv_map_rule(map, "forward", "LD_*");
    char *inner = rankenv_publish(map, NULL, hooked);
    assert_rank_has(inner, "a", 0, 1, "LIST", "/inner:/outer:/node");
    assert_rank_has(inner, "a", 0, 1, "LD_PRELOAD", "(unset)");
    rankenv_map_free(map);
    free(inner);
    free(hooked);
    free(outer);
}

static void publish_from_child(const char *const *options)
{
    pid_t child = fork();
    if (child == 0)
        _exit(!publish("A=1", options));
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void await_end(const char *name)
{
    struct rankenv_map *map = map_of("A=2");
    for (int tries = 0; rankenv_update(name, map) > 0 && tries < 3000; tries++)
        usleep(10000);
    assert_int_equal(rankenv_update(name, map), -1);
    assert_error("no map named");
    rankenv_map_free(map);
}

static void lifetimes(void **state)
{
    publish_from_child(LIST("name=stays", "lifetime=job"));
    publish_from_child(LIST("name=goes"));
    publish_from_child(LIST("name=goes-early", "ttl=1h"));
    free(publish("A=1", LIST("name=expires", "ttl=1s")));
    await_end("goes");
    await_end("goes-early");
    await_end("expires");
    assert_int_equal(rankenv_withdraw("stays"), 0);
}

struct peer {
    pthread_t thread;
    const char *ticket;
    long rank;
    char **env;
};

enum {
    PEERS = 8
};

static void *be_peer(void *arg)
{
    struct peer *peer = arg;
    rankenv_withdraw(NULL);
    peer->env = rank_env(peer->ticket, "peers", peer->rank, PEERS);
    return NULL;
}

static void threads_agree_and_keep_their_own_errors(void **state)
{
    struct peer peers[PEERS];
    char *ticket = publish("template A=$RANKENV_NODES\ntemplate B=$RANKENV_PORT", NULL);
    assert_int_equal(rankenv_check(ticket), -1);
    for (long rank = 0; rank < PEERS; rank++) {
        peers[rank] = (struct peer){.ticket = ticket, .rank = rank};
        assert_int_equal(pthread_create(&peers[rank].thread, NULL, be_peer, &peers[rank]), 0);
    }
    for (long rank = 0; rank < PEERS; rank++) {
        pthread_join(peers[rank].thread, NULL);
        assert_string_equal(value_in(peers[rank].env, "A"), "1");
        assert_string_equal(value_in(peers[rank].env, "B"), value_in(peers[0].env, "B"));
    }
    assert_error("no rank");
    assert_int_equal(rankenv_check(ticket), 0);
    for (long rank = 0; rank < PEERS; rank++)
        free(peers[rank].env);
    free(ticket);
}

enum {
    REPLACEMENTS = 20
};

/* Returns NULL if one fails. */
static void *keep_replacing(void *ticket)
{
    struct rankenv_map *map = map_of("A=2");
    int done = 0;
    while (done < REPLACEMENTS && rankenv_replace(ticket, map) > 0)
        done++;
    rankenv_map_free(map);
    return done == REPLACEMENTS ? ticket : NULL;
}

static void replacements_at_once_all_succeed(void **state)
{
    pthread_t threads[PEERS];
    void *results[PEERS];
    char *ticket = publish("A=1", NULL);
    for (int i = 0; i < PEERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, keep_replacing, ticket), 0);
    for (int i = 0; i < PEERS; i++)
        pthread_join(threads[i], &results[i]);
    for (int i = 0; i < PEERS; i++)
        assert_non_null(results[i]);
    free(ticket);
}

static void wrong_facts_are_refused(void **state)
{
    const struct {
        const struct rankenv_fact *facts;
        const char *error;
    } cases[] = {
        {NULL, "is NULL"},
        {FACTS({"rank", 0}), "are required"},
        {FACTS({"rank", 2}, {"size", 2}), "rank is not below size"},
        {FACTS({"rank", -1}, {"size", 2}), "rank is -1"},
        {FACTS({"rank", 0}, {"size", 1L << 30}), "size is 1073741824"},
        {FACTS({"rank", 0}, {"size", 2}, {"local-rank", 0}), "no fact 'local-rank'"},
        {FACTS({"rank", 0}, {"size", 2}, {"nodes", 1}), "or neither"},
        {FACTS({"rank", 0}, {"size", 2}, {"app_size", 1}), "don't add up"},
        {FACTS({"rank", 1}, {"size", 2}, {"app", 0}, {"app_size", 1}, {"app_size", 1}), "in app 1"},
        {FACTS({"rank", 0}, {"size", 2}), "LOCAL_RANK"},
    };
    char *ticket = publish("template A=$RANKENV_LOCAL_RANK", NULL);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_null(rankenv_rank_env(ticket, "test", "a", cases[i].facts, NULL));
        assert_error(cases[i].error);
    }
    assert_null(rank_env(ticket, "", 0, 1));
    assert_error("the launch needs a name");
    free(ticket);
}

static void wrong_arguments_are_refused(void **state)
{
    assert_null(publish("A=1", LIST("ttl=soon")));
    assert_error("'ttl=soon' is no option");
    assert_null(publish("A=1", LIST("transport=pigeon")));
    assert_error("not 'pigeon'");
    assert_null(rankenv_publish(NULL, NULL, NULL));
    assert_error("the map is NULL");
    assert_null(rankenv_launcher_env(NULL, NULL));
    assert_error("the ticket is NULL");
    assert_null(rankenv_own_env("rk1+broken", NULL));
    assert_error("ticket");

    struct rankenv_map *map = rankenv_map_new(NULL);
    assert_int_equal(rankenv_map_set(map, "A", NULL), -1);
    assert_null(rankenv_publish(map, NULL, NULL));
    assert_error("value is NULL");
    rankenv_map_free(map);
    rankenv_map_free(NULL);
}

static int count_open_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

/* Under PRRTE, opening a map that may travel by PMIx sends the node's daemon an offer. */
static void no_connection_stays_open_under_prrte(void **state)
{
    char *ticket = publish("A=1", NULL);
    char *transports = strstr(ticket, "+pt");
    assert_non_null(transports);
    transports[strlen("+p")] = 'x';
    int before = count_open_descriptors();
    free(rankenv_launcher_env(ticket, ENV("PMIX_SERVER_TMPDIR=.", "PMIX_SERVER_URI4=none")));
    assert_int_equal(count_open_descriptors(), before);
    transports[strlen("+p")] = 't';
    assert_int_equal(rankenv_withdraw(ticket), 0);
    free(ticket);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_apply_in_order),
        cmocka_unit_test(a_failed_map_is_never_published),
        cmocka_unit_test(warnings_come_once),
        cmocka_unit_test(a_launch_keeps_its_version),
        cmocka_unit_test(receipts_reach_the_publisher),
        cmocka_unit_test(a_map_applies_once),
        cmocka_unit_test(maps_nest),
        cmocka_unit_test(lifetimes),
        cmocka_unit_test(threads_agree_and_keep_their_own_errors),
        cmocka_unit_test(replacements_at_once_all_succeed),
        cmocka_unit_test(wrong_facts_are_refused),
        cmocka_unit_test(wrong_arguments_are_refused),
        cmocka_unit_test(no_connection_stays_open_under_prrte),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
