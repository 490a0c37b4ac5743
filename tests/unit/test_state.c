/* A site daemon with a slow or failing disk. This program's own fsync stops the worker when a test
 * asks, so that the test can send other requests in the middle of a save or a removal. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <errno.h>
#include <netinet/in.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "daemon/core/quota.h"
#include "daemon/dispatch.h"
#include "daemon/net/tcp.h"
#include "daemon/site/state.h"
#include "daemon/site/statefile.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "tests/unit/daemon_client.h"

#define NAME "train"

enum {
    USER = 1001,
    /* A save syncs the new file, renames it, and syncs the folder. A removal syncs the folder. */
    FIRST_FSYNC = 1,
    SECOND_FSYNC = 2,
};

static char folder[] = "/tmp/rankenv-test-state-XXXXXX";
static int owner;
static int other;

static atomic_int fsyncs_until_stall;
static int stalled_fsync_errno;
static sem_t disk_stalled;
static sem_t disk_resumed;

int fsync(int fd)
{
    if (atomic_fetch_sub(&fsyncs_until_stall, 1) != 1)
        return 0;
    sem_post(&disk_stalled);
    sem_wait(&disk_resumed);
    errno = stalled_fsync_errno;
    return stalled_fsync_errno ? -1 : 0;
}

static void stall_at(int nth_fsync)
{
    fsyncs_until_stall = nth_fsync;
}

static void await_stall(void)
{
    sem_wait(&disk_stalled);
    run_loop();
}

/* Ends the stalled fsync, with this errno or with 0 for success. */
static void resume_disk(int failure)
{
    stalled_fsync_errno = failure;
    sem_post(&disk_resumed);
}

static void send_publish(int client, const char *rules, bool held)
{
    Wire__Publish publish = WIRE__PUBLISH__INIT;
    publish.name = NAME;
    publish.rules = rules_of(rules);
    publish.held = held;
    send_request(client, MESSAGE(PUBLISH, publish, &publish));
}

static void send_update(int client, uint32_t base_version, const char *rules)
{
    Wire__Update update = WIRE__UPDATE__INIT;
    update.map = NAME;
    update.base_version = base_version;
    update.rules = rules_of(rules);
    send_request(client, MESSAGE(UPDATE, update, &update));
}

static void send_withdraw(int client)
{
    Wire__MapName name = WIRE__MAP_NAME__INIT;
    name.map = NAME;
    send_request(client, MESSAGE(WITHDRAW, withdraw, &name));
}

static void send_pull(int client, const char *launch_id)
{
    Wire__Launch launch = launch_of(launch_id, 2);
    Wire__Pull pull = WIRE__PULL__INIT;
    pull.ticket = NAME;
    pull.launch = &launch;
    send_request(client, MESSAGE(PULL, pull, &pull));
}

static void assert_launch_gets(const char *launch_id, const char *rules)
{
    send_pull(other, launch_id);
    assert_rules(take_reply(other, WIRE__MESSAGE__BODY_GRANT)->grant->rules, rules);
}

static const Wire__Summary *take_summary(int client)
{
    return take_reply(client, WIRE__MESSAGE__BODY_SUMMARY)->summary;
}

/* Returns the ticket. */
static const char *publish_and_save(const char *rules)
{
    send_publish(owner, rules, false);
    state_flush();
    return take_summary(owner)->ticket;
}

/* Returns 0, or -1 if there is no such file. */
static int read_state_file(const char *ticket_text, const char *suffix, struct buffer *bytes)
{
    struct ticket ticket;
    struct error error;
    assert_int_equal(ticket_parse(ticket_text, &ticket, &error), 0);
    char *path = xasprintf("%s/%s%s", folder, ticket.id, suffix);
    int result = io_read_file(path, bytes);
    free(path);
    return result;
}

/* What a daemon would load if this one crashed now. */
static struct stored_map load_from_disk(const char *ticket)
{
    struct buffer file = {0};
    struct buffer journal = {0};
    struct stored_map stored;
    struct error error;
    assert_int_equal(read_state_file(ticket, ".map", &file), 0);
    assert_int_equal(statefile_decode_map(file.data, file.size, &stored, &error), 0);
    read_state_file(ticket, ".log", &journal);
    assert_int_equal(statefile_replay_journal(&stored, journal.data, journal.size), journal.size);
    buffer_release(&file);
    buffer_release(&journal);
    return stored;
}

static void release_stored(struct stored_map *stored)
{
    store_discard(stored->map);
    statefile_release_map(stored);
}

static void assert_disk_has_only(const char *ticket, const char *rules)
{
    struct stored_map stored = load_from_disk(ticket);
    assert_rules(blob_bytes(stored.map->rules), rules);
    assert_int_equal(stored.older_count, 0);
    release_stored(&stored);
}

static bool is_on_disk(const char *ticket)
{
    struct buffer file = {0};
    bool found = read_state_file(ticket, ".map", &file) == 0;
    buffer_release(&file);
    return found;
}

static void a_publish_is_answered_and_seen_only_once_it_is_durable(void **state)
{
    stall_at(SECOND_FSYNC);
    send_publish(owner, "one", false);
    await_stall();
    send_request(other, BARE_MESSAGE(LIST, list));
    assert_int_equal(take_reply(other, WIRE__MESSAGE__BODY_LISTING)->listing->n_maps, 0);
    send_pull(other, "1.0");
    take_failure(other, WIRE__CAUSE__NO_SUCH_MAP);
    assert_false(has_reply(owner));

    resume_disk(0);
    state_flush();
    assert_disk_has_only(take_summary(owner)->ticket, "one");
    assert_launch_gets("1.0", "one");
}

static void a_map_that_is_being_saved_has_its_name_and_counts_for_the_quota(void **state)
{
    stall_at(FIRST_FSYNC);
    send_publish(owner, "one", false);
    await_stall();
    send_publish(other, "two", false);
    assert_non_null(strstr(take_failure(other, WIRE__CAUSE__REFUSED)->text, "already have a map"));
    assert_int_equal(quota_total(RESOURCE_MAPS), 1);
    assert_int_equal(quota_total(RESOURCE_BYTES), strlen("one"));

    resume_disk(0);
    state_flush();
    assert_disk_has_only(take_summary(owner)->ticket, "one");
}

static void a_failed_publish_leaves_its_name_free(void **state)
{
    stall_at(FIRST_FSYNC);
    send_publish(owner, "one", false);
    await_stall();
    resume_disk(EIO);
    state_flush();
    assert_non_null(strstr(take_failure(owner, WIRE__CAUSE__REFUSED)->text, strerror(EIO)));
    assert_non_null(state_storage_problem());

    assert_disk_has_only(publish_and_save("two"), "two");
    assert_null(state_storage_problem());
}

static void a_launch_that_begins_during_an_update_keeps_its_version_through_a_crash(void **state)
{
    const char *ticket = publish_and_save("old");
    stall_at(SECOND_FSYNC);
    send_update(owner, 1, "new");
    await_stall();
    assert_launch_gets("1.0", "old");
    assert_false(has_reply(owner));

    struct stored_map stored = load_from_disk(ticket);
    assert_rules(blob_bytes(stored.map->rules), "new");
    assert_rules(blob_bytes(ledger_find(&stored.map->ledger, "1.0")->rules), "old");
    release_stored(&stored);

    resume_disk(0);
    state_flush();
    assert_int_equal(take_summary(owner)->version, 2);
    assert_launch_gets("1.0", "old");
    assert_launch_gets("2.0", "new");
    stored = load_from_disk(ticket);
    assert_rules(blob_bytes(ledger_find(&stored.map->ledger, "1.0")->rules), "old");
    release_stored(&stored);
}

static void of_two_updates_at_once_the_second_is_stale(void **state)
{
    const char *ticket = publish_and_save("old");
    stall_at(FIRST_FSYNC);
    send_update(owner, 1, "first");
    await_stall();
    send_update(other, 1, "second");
    assert_false(has_reply(other));

    resume_disk(0);
    state_flush();
    assert_int_equal(take_summary(owner)->version, 2);
    take_failure(other, WIRE__CAUSE__STALE);
    assert_disk_has_only(ticket, "first");
}

static void a_failed_update_leaves_what_was_there_for_the_next(void **state)
{
    const char *ticket = publish_and_save("old");
    stall_at(FIRST_FSYNC);
    send_update(owner, 1, "first");
    await_stall();
    send_update(other, 1, "second");

    stall_at(FIRST_FSYNC);
    resume_disk(ENOSPC);
    while (!has_reply(owner))
        event_base_loop(node.base, EVLOOP_ONCE);
    take_failure(owner, WIRE__CAUSE__REFUSED);
    await_stall();
    assert_disk_has_only(ticket, "old");

    resume_disk(0);
    state_flush();
    assert_int_equal(take_summary(other)->version, 2);
    assert_disk_has_only(ticket, "second");
}

static void a_withdrawal_is_answered_only_once_it_is_durable(void **state)
{
    const char *ticket = publish_and_save("one");
    stall_at(FIRST_FSYNC);
    send_withdraw(owner);
    await_stall();
    send_pull(other, "1.0");
    take_failure(other, WIRE__CAUSE__NO_SUCH_MAP);
    send_publish(other, "two", false);
    assert_false(has_reply(owner));

    resume_disk(0);
    state_flush();
    take_reply(owner, WIRE__MESSAGE__BODY_STATUS);
    assert_false(is_on_disk(ticket));
    assert_disk_has_only(take_summary(other)->ticket, "two");
}

static void no_update_brings_back_a_map_that_was_withdrawn_meanwhile(void **state)
{
    const char *ticket = publish_and_save("old");
    stall_at(FIRST_FSYNC);
    send_update(owner, 1, "first");
    await_stall();
    send_update(owner, 1, "second");
    send_withdraw(other);
    assert_false(has_reply(other));

    resume_disk(0);
    state_flush();
    assert_int_equal(take_summary(owner)->version, 2);
    take_failure(owner, WIRE__CAUSE__NO_SUCH_MAP);
    assert_int_equal(take_reply(other, WIRE__MESSAGE__BODY_STATUS)->status->summary->version, 2);
    assert_false(is_on_disk(ticket));
}

static void a_held_map_ends_with_a_connection_that_closes_before_it_is_saved(void **state)
{
    /* A held map is not synced, so it is made to wait behind a removal that is. */
    publish_and_save("one");
    stall_at(FIRST_FSYNC);
    send_withdraw(owner);
    await_stall();
    int run = connect_as((struct peer){.uid = USER});
    send_publish(run, "two", true);
    assert_int_equal(quota_total(RESOURCE_MAPS), 1);
    disconnect(run);

    resume_disk(0);
    state_flush();
    assert_int_equal(quota_total(RESOURCE_MAPS), 0);
}

static int connect_clients(void **state)
{
    owner = connect_as((struct peer){.uid = USER});
    other = connect_as((struct peer){.uid = USER});
    return 0;
}

static int end_maps_and_check_for_leaks(void **state)
{
    struct published_map *map = store_find_named(USER, NAME);
    if (map)
        store_end(map, "the test is done");
    state_flush();
    disconnect(owner);
    disconnect(other);
    arena_release(&test_arena);
    assert_int_equal(quota_users(), 0);
    return 0;
}

static int start_daemon(void **state)
{
    struct error error;
    sem_init(&disk_stalled, 0, 0);
    sem_init(&disk_resumed, 0, 0);
    node_init(DAEMON_SITE, 0);
    node.handle_request = dispatch;

    /* A ticket needs a port. */
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    struct sockaddr_in loopback = {.sin_family = AF_INET,
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    if (fd < 0 || bind(fd, (struct sockaddr *)&loopback, sizeof loopback) < 0 || listen(fd, 1) < 0)
        return -1;
    tcp_adopt(fd);

    if (!mkdtemp(folder))
        return -1;
    return state_open(folder, &error);
}

#define STATE_TEST(name)                                                                           \
    cmocka_unit_test_setup_teardown(name, connect_clients, end_maps_and_check_for_leaks)

/* It runs last, and so covers all the others. */
static void no_file_is_left(void **state)
{
    assert_int_equal(rmdir(folder), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STATE_TEST(a_publish_is_answered_and_seen_only_once_it_is_durable),
        STATE_TEST(a_map_that_is_being_saved_has_its_name_and_counts_for_the_quota),
        STATE_TEST(a_failed_publish_leaves_its_name_free),
        STATE_TEST(a_launch_that_begins_during_an_update_keeps_its_version_through_a_crash),
        STATE_TEST(of_two_updates_at_once_the_second_is_stale),
        STATE_TEST(a_failed_update_leaves_what_was_there_for_the_next),
        STATE_TEST(a_withdrawal_is_answered_only_once_it_is_durable),
        STATE_TEST(no_update_brings_back_a_map_that_was_withdrawn_meanwhile),
        STATE_TEST(a_held_map_ends_with_a_connection_that_closes_before_it_is_saved),
        cmocka_unit_test(no_file_is_left),
    };
    return cmocka_run_group_tests(tests, start_daemon, NULL);
}
