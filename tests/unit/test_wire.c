/* Frames, tickets and the daemons' tree. The frozen samples must stay readable for good. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>

#include "proto/util/text.h"
#include "proto/wire/frame.h"
#include "proto/wire/message.h"
#include "proto/wire/ticket.h"

#define TICKET "rk1+0123456789abcdef+42+pt+mk89abcdef++n1.example.org+40211+10.77.0.2+fd00--2"

/* Protocol version 1, for good: request 7 pulls ticket "T" for srun's launch 12.0 of 300 ranks,
 * and has version 2. */
static const uint8_t frozen_pull[] = {'R',  'K',  0,    1,    0,    0,    0,    27,   0x08,
                                      7,    0xa2, 0x01, 22,   0x0a, 1,    'T',  0x12, 15,
                                      0x0a, 4,    '1',  '2',  '.',  '0',  0x12, 4,    's',
                                      'r',  'u',  'n',  0x18, 0xac, 0x02, 0x18, 2};

static void the_frozen_frame_reads_and_writes_the_same(void **state)
{
    struct arena arena = {0};
    struct buffer packed = {0};
    struct error error;
    size_t size = 0;
    assert_int_equal(frame_read_header(frozen_pull, sizeof frozen_pull, 100, &size, &error), 1);
    const Wire__Message *message = frame_unpack(
        &wire__message__descriptor, frozen_pull + FRAME_HEADER_SIZE, size, &arena, &error);
    assert_true(message && MESSAGE_IS(message, PULL));
    assert_int_equal(message->id, 7);
    assert_string_equal(message->pull->launch->id, "12.0");
    assert_int_equal(message->pull->launch->size, 300);
    assert_int_equal(message->pull->have_version, 2);
    assert_int_equal(frame_pack(&message->base, &packed, &error), 0);
    assert_int_equal(packed.size, sizeof frozen_pull);
    assert_memory_equal(packed.data, frozen_pull, sizeof frozen_pull);
    buffer_release(&packed);
    arena_release(&arena);
}

static void a_bad_header_is_refused_as_early_as_it_shows(void **state)
{
    struct error error;
    size_t size;
    assert_int_equal(frame_read_header((const uint8_t *)"G", 1, 100, &size, &error), -1);
    assert_int_equal(frame_read_header(frozen_pull, 7, 100, &size, &error), 0);
    assert_int_equal(frame_read_header(frozen_pull, 8, 26, &size, &error), -1);
    assert_int_equal(frame_read_header((const uint8_t *)"RK\0\2\0\0\0\0", 8, 100, &size, &error),
                     -1);
    assert_non_null(strstr(error.text, "version 2 met version 1"));
}

static void few_bytes_cannot_unpack_into_many(void **state)
{
    static uint8_t empty_maps[2000000];
    struct arena arena = {0};
    struct error error;
    for (size_t i = 0; i < sizeof empty_maps; i += 2)
        empty_maps[i] = 0x0a;
    assert_null(
        frame_unpack(&wire__listing__descriptor, empty_maps, sizeof empty_maps, &arena, &error));
    assert_true(arena.total < 33 * sizeof empty_maps);
    arena_release(&arena);
}

static void the_frozen_ticket_reads_and_writes_the_same(void **state)
{
    struct ticket ticket;
    struct error error;
    char text[TICKET_TEXT_SIZE];
    assert_int_equal(ticket_parse(TICKET, &ticket, &error), 0);
    assert_int_equal(ticket.scope, 42);
    assert_true(ticket.origin.munge && !ticket.origin.site);
    assert_string_equal(ticket.origin.key, "89abcdef");
    assert_string_equal(ticket.origin.host, "n1.example.org");
    assert_int_equal(ticket.origin.port, 40211);
    assert_string_equal(ticket.origin.addresses[1], "fd00::2");
    ticket_format(&ticket, text);
    assert_string_equal(text, TICKET);
}

static void the_longest_ticket_fits(void **state)
{
    struct ticket ticket;
    struct ticket again;
    struct error error;
    char text[TICKET_TEXT_SIZE];
    ticket_parse(TICKET, &ticket, &error);
    ticket.scope = INT64_MAX;
    ticket.origin.port = UINT16_MAX;
    memset(ticket.origin.host, '$', sizeof ticket.origin.host - 1);
    memset(ticket.origin.hint, ' ', sizeof ticket.origin.hint - 1);
    for (ticket.origin.address_count = 0; contact_has_room(&ticket.origin);)
        text_copy(ticket.origin.addresses[ticket.origin.address_count++], INET6_ADDRSTRLEN,
                  "ffff:ffff:ffff:ffff:ffff:ffff:255.255.255.255");
    ticket_format(&ticket, text);
    assert_int_equal(ticket_parse(text, &again, &error), 0);
    assert_memory_equal(again.origin.addresses, ticket.origin.addresses,
                        sizeof again.origin.addresses);
    assert_string_equal(again.origin.host, ticket.origin.host);
    assert_int_equal(again.scope, INT64_MAX);
}

static void a_ticket_with_more_addresses_than_fit_is_refused(void **state)
{
    static const char *const addresses[] = {"+1.2.3.4", "+2001-db8-1-2-3-4-5-6"};
    for (size_t i = 0; i < COUNT_OF(addresses); i++) {
        struct ticket ticket;
        struct error error;
        struct buffer text = {0};
        buffer_add_text(&text, "rk1+0123456789abcdef+0+pt+m++n1+1");
        while (ticket_parse(buffer_text(&text), &ticket, &error) == 0) {
            char again[TICKET_TEXT_SIZE];
            ticket_format(&ticket, again);
            assert_string_equal(again, buffer_text(&text));
            buffer_add_text(&text, addresses[i]);
        }
        assert_in_range(ticket.origin.address_count, 48, CONTACT_MAX_ADDRESSES);
        buffer_release(&text);
    }
}

static void malformed_tickets_are_refused(void **state)
{
    static const char *const bad[] = {"",
                                      "rk1+",
                                      TICKET "+",
                                      TICKET "+n2",
                                      TICKET ";id",
                                      "rk1+0123+0+pt+m++n1+1",
                                      "rk1+0123456789abcdef+0+pt+m+++1",
                                      "rk1+0123456789abcdef+0+pt+m++n1+65536",
                                      "rk1+0123456789abcdef+0+qt+m++n1+1",
                                      "rk1+0123456789abcdef+0+pt+m++$(id)+1"};
    struct ticket ticket;
    struct error error;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(ticket_parse(bad[i], &ticket, &error), -1);
    assert_int_equal(ticket_parse("rk2+anything", &ticket, &error), -1);
    assert_non_null(strstr(error.text, "newer"));
}

static void every_member_reaches_the_root_and_none_has_too_many_children(void **state)
{
    enum {
        MEMBERS = 200,
        FANOUT = 4
    };
    for (size_t root = 0; root < MEMBERS; root += 37) {
        size_t children[MEMBERS] = {0};
        for (size_t member = 0; member < MEMBERS; member++) {
            size_t at = member;
            for (int depth = 0; depth < 4; depth++)
                at = wire_tree_parent(at, root, MEMBERS, FANOUT);
            assert_int_equal(at, root);
            if (member != root)
                assert_true(++children[wire_tree_parent(member, root, MEMBERS, FANOUT)] <= FANOUT);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_frozen_frame_reads_and_writes_the_same),
        cmocka_unit_test(a_bad_header_is_refused_as_early_as_it_shows),
        cmocka_unit_test(few_bytes_cannot_unpack_into_many),
        cmocka_unit_test(the_frozen_ticket_reads_and_writes_the_same),
        cmocka_unit_test(the_longest_ticket_fits),
        cmocka_unit_test(a_ticket_with_more_addresses_than_fit_is_refused),
        cmocka_unit_test(malformed_tickets_are_refused),
        cmocka_unit_test(every_member_reaches_the_root_and_none_has_too_many_children),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
