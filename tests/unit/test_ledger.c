/* A map's ledger: its counts and limits, the rendezvous, and its way to the disk and back. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdio.h>
#include <string.h>

#include "daemon/core/quota.h"
#include "daemon/maps/rendezvous.h"
#include "daemon/site/statefile.h"
#include "proto/map/eval.h"
#include "proto/util/io.h"

#define TICKET "rk1+0123456789abcdef+0+st+m++n1+7417"

static struct launch *open_launch(struct ledger *ledger, char *id, uint32_t size, uint32_t version)
{
    Wire__Launch wire = WIRE__LAUNCH__INIT;
    wire.id = id;
    wire.launcher = "srun";
    wire.size = size;
    return ledger_open(ledger, &wire, version);
}

static int add_receipt(struct ledger *ledger, struct launch *launch, Wire__Outcome outcome,
                       char *host, uint32_t rank, uint32_t app)
{
    struct error error;
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    Wire__Report report = WIRE__REPORT__INIT;
    receipt.outcome = outcome;
    receipt.host = host;
    receipt.ranks = &rank;
    receipt.n_ranks = 1;
    receipt.app = app;
    receipt.port = rank == 0 ? 12345 : 0;
    if (outcome == WIRE__OUTCOME__LEADS)
        receipt.group_size = rank == 0 ? 1 : 3;
    if (outcome == WIRE__OUTCOME__LISTENS || outcome == WIRE__OUTCOME__CHOSE)
        receipt.addresses = outcome == WIRE__OUTCOME__CHOSE ? "fd00::1" : "10.0.0.1 fd00::1";
    report.launch = &launch->wire;
    report.receipts = &(Wire__Receipt *){&receipt};
    report.n_receipts = 1;
    if (receipts_check_report(&report, &error) < 0)
        return -1;
    return ledger_record(ledger, launch, &report, &error);
}

static int report_took(struct ledger *ledger, struct launch *launch, uint32_t rank)
{
    return add_receipt(ledger, launch, WIRE__OUTCOME__TOOK, "n1", rank, 0);
}

static void a_rank_counts_once_and_only_within_its_launch(void **state)
{
    struct ledger ledger = {0};
    struct launch *launch = open_launch(&ledger, "1.0", 2, 1);
    report_took(&ledger, launch, 1);
    report_took(&ledger, launch, 1);
    assert_int_equal(report_took(&ledger, launch, 2), -1);
    assert_false(ledger_launch_is_complete(launch));
    assert_int_equal(ledger.incomplete, 1);
    report_took(&ledger, launch, 0);
    assert_int_equal(ledger.incomplete, 0);
    assert_int_equal(ledger.took, 2);
    ledger_release(&ledger);
}

static void finished_launches_are_forgotten_and_unfinished_ones_kept(void **state)
{
    struct ledger ledger = {0};
    report_took(&ledger, open_launch(&ledger, "slow", 2, 1), 0);
    for (int i = 0; i < 1000; i++) {
        char id[16];
        snprintf(id, sizeof id, "%d", i);
        report_took(&ledger, open_launch(&ledger, id, 1, 1), 0);
        ledger_trim(&ledger, false);
    }
    assert_int_equal(ledger.by_id.count, 65);
    assert_non_null(ledger_find(&ledger, "slow"));
    assert_int_equal(ledger.total, 1001);
    assert_int_equal(ledger.incomplete, 1);
    ledger_release(&ledger);
}

static void ranks_agree_on_the_root_first_and_the_layout_last(void **state)
{
    struct ledger ledger = {0};
    struct arena arena = {0};
    Wire__Agreement agreement;
    struct launch *launch = open_launch(&ledger, "1.0", 4, 1);
    add_receipt(&ledger, launch, WIRE__OUTCOME__JOINED, "a", 3, 1);
    rendezvous_fill_agreement(launch, 0, &agreement, &arena);
    assert_string_equal(agreement.root_host, "");
    add_receipt(&ledger, launch, WIRE__OUTCOME__JOINED, "z", 2, 1);
    add_receipt(&ledger, launch, WIRE__OUTCOME__JOINED, "z", 0, 0);
    rendezvous_fill_agreement(launch, 0, &agreement, &arena);
    assert_string_equal(agreement.root_host, "z");
    assert_int_equal(agreement.port, 12345);
    assert_int_equal(agreement.nodes, 0);
    add_receipt(&ledger, launch, WIRE__OUTCOME__JOINED, "a", 1, 1);
    rendezvous_fill_agreement(launch, 0, &agreement, &arena);
    assert_int_equal(agreement.nodes, 2);
    assert_string_equal(agreement.hosts[1], "a");
    assert_int_equal(agreement.n_app_sizes, 2);
    assert_memory_equal(agreement.app_sizes, ((uint32_t[]){1, 3}), 2 * sizeof(uint32_t));
    arena_release(&arena);
    ledger_release(&ledger);
}

static void nodes_probe_once_every_rank_is_in_a_group(void **state)
{
    struct ledger ledger = {0};
    struct arena arena = {0};
    Wire__Agreement agreement;
    struct launch *launch = open_launch(&ledger, "1.0", 7, 1);
    add_receipt(&ledger, launch, WIRE__OUTCOME__LEADS, "b", 4, 0);
    add_receipt(&ledger, launch, WIRE__OUTCOME__LEADS, "b", 4, 0);
    add_receipt(&ledger, launch, WIRE__OUTCOME__JOINED, "z", 0, 0);
    add_receipt(&ledger, launch, WIRE__OUTCOME__LEADS, "z", 0, 0);
    add_receipt(&ledger, launch, WIRE__OUTCOME__LISTENS, "z", 0, 0);
    assert_int_equal(rendezvous_ready_parts(launch), 0);

    add_receipt(&ledger, launch, WIRE__OUTCOME__LEADS, "a", 1, 0);
    assert_int_equal(rendezvous_ready_parts(launch), WIRE__PART__GROUPS | WIRE__PART__PROBE);
    rendezvous_fill_agreement(launch, WIRE__PART__GROUPS, &agreement, &arena);
    assert_string_equal(agreement.offer, "10.0.0.1 fd00::1");
    assert_int_equal(agreement.probers, 2);
    assert_string_equal(agreement.root_addr, "");
    assert_int_equal(agreement.n_groups, 3);
    assert_string_equal(agreement.groups[1]->host, "a");

    add_receipt(&ledger, launch, WIRE__OUTCOME__CHOSE, "z", 0, 0);
    rendezvous_fill_agreement(launch, WIRE__PART__ROOT_ADDR, &agreement, &arena);
    assert_string_equal(agreement.root_addr, "fd00::1");
    arena_release(&arena);
    ledger_release(&ledger);
}

static struct published_map *sample_map(void)
{
    struct published_map *map = store_create("0123456789abcdef", 1000, TICKET, "train", "");
    map->rules = blob_create(1000, 2, &(ProtobufCBinaryData){3, (uint8_t *)"new"});
    struct launch *launch = open_launch(&map->ledger, "1.0", 2, 1);
    launch->rules = blob_create(1000, 1, &(ProtobufCBinaryData){3, (uint8_t *)"old"});
    report_took(&map->ledger, launch, 0);
    map->ledger.total = 9;
    return map;
}

static void a_map_comes_back_with_its_pinned_launches_from_any_torn_journal(void **state)
{
    struct buffer file = {0};
    struct buffer journal = {0};
    struct error error;
    struct published_map *map = sample_map();
    statefile_encode_map(map, NULL, &file);
    statefile_encode_ledger(&map->ledger, &journal);
    store_discard(map);
    for (size_t size = 0; size <= journal.size; size++) {
        struct stored_map stored;
        assert_int_equal(statefile_decode_map(file.data, file.size, &stored, &error), 0);
        size_t sound = statefile_replay_journal(&stored, journal.data, size);
        const struct launch *launch = ledger_find(&stored.map->ledger, "1.0");
        assert_true(sound <= size && (launch != NULL) == (sound > 0));
        if (launch)
            assert_memory_equal(launch->rules->data, "old", 3);
        assert_int_equal(stored.map->ledger.total == 9, size == journal.size);
        store_discard(stored.map);
        statefile_release_map(&stored);
    }
    assert_int_equal(quota_total(RESOURCE_BYTES), 0);
    buffer_release(&file);
    buffer_release(&journal);
}

static void any_changed_bit_of_a_state_file_is_noticed(void **state)
{
    struct buffer file = {0};
    struct error error;
    struct stored_map stored;
    struct published_map *map = sample_map();
    statefile_encode_map(map, NULL, &file);
    for (size_t bit = 0; bit < 8 * file.size; bit++) {
        uint8_t *byte = (uint8_t *)file.data + bit / 8;
        *byte ^= 1U << bit % 8;
        assert_true(statefile_decode_map(file.data, file.size, &stored, &error) < 0);
        *byte ^= 1U << bit % 8;
    }
    store_discard(map);
    buffer_release(&file);
}

/* What a daemon that wrote format 1 left behind must open in every later one. */
static void the_frozen_state_of_format_1_opens_whole(void **state)
{
    struct buffer file = {0};
    struct buffer journal = {0};
    struct error error;
    struct stored_map stored;
    assert_int_equal(io_read_file(TESTS_FOLDER "/cases/state-1/train.map", &file), 0);
    assert_int_equal(io_read_file(TESTS_FOLDER "/cases/state-1/train.log", &journal), 0);
    assert_int_equal(statefile_decode_map(file.data, file.size, &stored, &error), 0);
    assert_int_equal(statefile_replay_journal(&stored, journal.data, journal.size), journal.size);
    assert_string_equal(stored.map->name, "train");
    assert_int_equal(stored.map->rules->version, 2);
    assert_int_equal(stored.map->ledger.took, 2);

    struct map *map = map_decode(stored.map->rules->data, stored.map->rules->size, &error);
    struct facts facts = FACTS_NONE;
    facts.rank = 1;
    facts.size = 2;
    struct env *before = env_create((char *[]){"P=/old", NULL});
    struct env *after = map_eval(map, &facts, before, NULL, &error);
    assert_string_equal(env_get(after, "A"), "1");
    assert_string_equal(env_get(after, "P"), "/new:/old");
    assert_string_equal(env_get(after, "LOG"), "out.1");
    env_destroy(after);
    env_destroy(before);
    map_destroy(map);
    store_discard(stored.map);
    statefile_release_map(&stored);
    buffer_release(&file);
    buffer_release(&journal);
}

static void journal_receipt(const struct launch *launch, Wire__Outcome outcome, uint32_t app,
                            uint32_t host_index, struct buffer *journal)
{
    Wire__Receipt receipt = WIRE__RECEIPT__INIT;
    receipt.outcome = outcome;
    receipt.host = "n1";
    receipt.app = app;
    receipt.host_index = host_index;
    Wire__Report report = WIRE__REPORT__INIT;
    report.receipts = (Wire__Receipt *[]){&receipt};
    report.n_receipts = 1;
    statefile_encode_report(launch, &report, journal);
}

static void an_old_journal_has_its_host_indexes_moved_out_of_app(void **state)
{
    struct ledger written = {0};
    struct buffer journal = {0};
    const struct launch *pdsh = open_launch(&written, "pdsh", 0, 2);
    journal_receipt(pdsh, WIRE__OUTCOME__AWAITED, 7, 0, &journal);
    journal_receipt(pdsh, WIRE__OUTCOME__TOOK, 7, 0, &journal);
    journal_receipt(pdsh, WIRE__OUTCOME__JOINED, 1, 0, &journal);
    /* After an upgrade the same journal goes on, and the second of these is a repeat. */
    journal_receipt(pdsh, WIRE__OUTCOME__FAILED, 0, 8, &journal);
    journal_receipt(pdsh, WIRE__OUTCOME__TOOK, 0, 7, &journal);
    ledger_release(&written);

    struct stored_map stored = {.map = sample_map()};
    assert_int_equal(statefile_replay_journal(&stored, journal.data, journal.size), journal.size);
    const struct launch *launch = ledger_find(&stored.map->ledger, "pdsh");
    assert_int_equal(ledger_first_receipt(launch, WIRE__OUTCOME__AWAITED)->host_index, 7);
    assert_int_equal(ledger_first_receipt(launch, WIRE__OUTCOME__TOOK)->host_index, 7);
    assert_int_equal(ledger_first_receipt(launch, WIRE__OUTCOME__TOOK)->app, 0);
    assert_int_equal(launch->count[WIRE__OUTCOME__TOOK], 1);
    assert_int_equal(ledger_first_receipt(launch, WIRE__OUTCOME__FAILED)->host_index, 8);
    assert_int_equal(ledger_first_receipt(launch, WIRE__OUTCOME__JOINED)->app, 1);
    assert_int_equal(ledger_first_receipt(launch, WIRE__OUTCOME__JOINED)->host_index, 0);
    store_discard(stored.map);
    buffer_release(&journal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_counts_once_and_only_within_its_launch),
        cmocka_unit_test(finished_launches_are_forgotten_and_unfinished_ones_kept),
        cmocka_unit_test(ranks_agree_on_the_root_first_and_the_layout_last),
        cmocka_unit_test(nodes_probe_once_every_rank_is_in_a_group),
        cmocka_unit_test(a_map_comes_back_with_its_pinned_launches_from_any_torn_journal),
        cmocka_unit_test(any_changed_bit_of_a_state_file_is_noticed),
        cmocka_unit_test(the_frozen_state_of_format_1_opens_whole),
        cmocka_unit_test(an_old_journal_has_its_host_indexes_moved_out_of_app),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
