/* Fields are separated by "+". The hint and the host are escaped, and an IPv6 address has "-" for
 * ":". Each parse_ function takes NULL for a field that is missing, and returns whether it is
 * valid. */
#include "proto/wire/ticket.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/util/io.h"
#include "proto/util/text.h"

#define TICKET_MARK "rk1+"
#define TICKET_CHARACTERS TEXT_ALPHANUMERIC "-._+/"

enum {
    MAX_OTHER_FIELDS_LENGTH = 64, /* of a ticket: all but its hint, host and addresses */
    MAX_ESCAPED_BYTE_LENGTH = 3,
};

static bool is_hex(const char *text, size_t length)
{
    return strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

static void replace_char(char *text, char from, char to)
{
    for (; *text; text++)
        if (*text == from)
            *text = to;
}

bool contact_has_room(const struct contact *contact)
{
    size_t length = MAX_OTHER_FIELDS_LENGTH +
                    MAX_ESCAPED_BYTE_LENGTH * (strlen(contact->hint) + strlen(contact->host));
    for (size_t i = 0; i < contact->address_count; i++)
        length += strlen("+") + strlen(contact->addresses[i]);
    return contact->address_count < CONTACT_MAX_ADDRESSES &&
           length + INET6_ADDRSTRLEN < TICKET_TEXT_SIZE;
}

static void add_contact(struct buffer *out, const struct contact *contact)
{
    buffer_format(out, "%c%s+%s%s%s+", contact->site ? 's' : 'p', contact->transports,
                  contact->munge ? "m" : "", *contact->key ? "k" : "", contact->key);
    text_escape(out, contact->hint);
    buffer_add_char(out, '+');
    text_escape(out, contact->host);
    buffer_format(out, "+%u", contact->port);
    for (size_t i = 0; i < contact->address_count; i++) {
        char address[INET6_ADDRSTRLEN];
        text_copy(address, sizeof address, contact->addresses[i]);
        replace_char(address, ':', '-');
        buffer_format(out, "+%s", address);
    }
}

static void copy_and_release(struct buffer *out, char text[TICKET_TEXT_SIZE])
{
    text_copy(text, TICKET_TEXT_SIZE, out->failed ? "" : buffer_text(out));
    buffer_release(out);
}

void contact_format(const struct contact *contact, char text[TICKET_TEXT_SIZE])
{
    struct buffer out = {0};
    add_contact(&out, contact);
    copy_and_release(&out, text);
}

void ticket_format(const struct ticket *ticket, char text[TICKET_TEXT_SIZE])
{
    struct buffer out = {0};
    buffer_format(&out, TICKET_MARK "%s+%" PRIu64 "+", ticket->id, ticket->scope);
    add_contact(&out, &ticket->origin);
    copy_and_release(&out, text);
}

static bool parse_kind(const char *field, struct contact *contact)
{
    static const char *const transport_orders[] = {"", "t", "x", "tx", "xt", NULL};
    if (!field || (*field != 'p' && *field != 's'))
        return false;
    if (!text_is_one_of(field + 1, transport_orders))
        return false;
    contact->site = *field == 's';
    return text_copy(contact->transports, sizeof contact->transports, field + 1);
}

static bool parse_auth(const char *field, struct contact *contact)
{
    if (!field)
        return false;
    if (*field == 'm') {
        contact->munge = true;
        field++;
    }
    if (!*field)
        return true;
    if (*field != 'k' || !is_hex(field + 1, KEY_FINGERPRINT_LENGTH))
        return false;
    return text_copy(contact->key, sizeof contact->key, field + 1);
}

static bool parse_escaped(const char *field, char *into, size_t size)
{
    if (!field)
        return false;
    struct buffer plain = {0};
    bool valid = false;
    if (text_unescape(&plain, field, strlen(field)) == 0)
        valid = text_copy(into, size, buffer_text(&plain));
    buffer_release(&plain);
    return valid;
}

static bool add_address(char *field, struct contact *contact)
{
    if (!contact_has_room(contact))
        return false;
    replace_char(field, '-', ':');
    struct in6_addr parsed;
    if (inet_pton(strchr(field, ':') ? AF_INET6 : AF_INET, field, &parsed) != 1)
        return false;
    return text_copy(contact->addresses[contact->address_count++], INET6_ADDRSTRLEN, field);
}

static bool parse_contact_fields(char *rest, struct contact *contact)
{
    *contact = (struct contact){0};
    if (!parse_kind(strsep(&rest, "+"), contact))
        return false;
    if (!parse_auth(strsep(&rest, "+"), contact))
        return false;
    if (!parse_escaped(strsep(&rest, "+"), contact->hint, sizeof contact->hint))
        return false;
    if (!parse_escaped(strsep(&rest, "+"), contact->host, sizeof contact->host))
        return false;
    int64_t port = text_number(strsep(&rest, "+"), UINT16_MAX);
    if (!*contact->host || port < 0)
        return false;
    contact->port = (uint16_t)port;
    while (rest)
        if (!add_address(strsep(&rest, "+"), contact))
            return false;
    return true;
}

/* Fails unless the word fits, and is safe to put into a command line as it is. */
static bool copy_word(char copy[TICKET_TEXT_SIZE], const char *text)
{
    return text_copy(copy, TICKET_TEXT_SIZE, text) && !text[strspn(text, TICKET_CHARACTERS)];
}

int contact_parse(const char *text, struct contact *contact, struct error *error)
{
    char copy[TICKET_TEXT_SIZE];
    if (!copy_word(copy, text) || !parse_contact_fields(copy, contact))
        return error_set(error, "'%.80s' is not a daemon's contact", text);
    return 0;
}

bool ticket_has_prefix(const char *text)
{
    const char *version = text_after(text, "rk");
    if (!version)
        return false;
    size_t digits = strspn(version, TEXT_DIGITS);
    return digits > 0 && version[digits] == '+';
}

int ticket_new_id(char id[MAP_ID_LENGTH + 1], struct error *error)
{
    uint64_t number;
    if (io_random(&number, sizeof number) < 0)
        return error_set(error, "can't get random bytes: %m");
    snprintf(id, MAP_ID_LENGTH + 1, "%016" PRIx64, number);
    return 0;
}

static bool parse_ticket_fields(const char *fields, struct ticket *ticket)
{
    char copy[TICKET_TEXT_SIZE];
    if (!fields || !copy_word(copy, fields))
        return false;
    char *rest = copy;
    const char *id = strsep(&rest, "+");
    if (!is_hex(id, MAP_ID_LENGTH))
        return false;
    text_copy(ticket->id, sizeof ticket->id, id);
    int64_t scope = text_number(strsep(&rest, "+"), INT64_MAX);
    if (scope < 0)
        return false;
    ticket->scope = (uint64_t)scope;
    return parse_contact_fields(rest, &ticket->origin);
}

int ticket_parse(const char *text, struct ticket *ticket, struct error *error)
{
    const char *fields = text_after(text, TICKET_MARK);
    if (!fields && ticket_has_prefix(text)) {
        error_set(error, "the ticket is from a newer rankenv");
        return error_set_hint(error, "install the same version on every node");
    }
    if (!parse_ticket_fields(fields, ticket)) {
        error_set(error, "'%.80s' is not a ticket", text);
        return error_set_hint(error, "rankenv list shows yours");
    }
    return 0;
}
