#include "proto/wire/ticket.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "proto/util/io.h"
#include "proto/util/text.h"

#define TICKET_MARK "rk1+"

enum {
    MAX_OTHER_FIELDS_LENGTH = 64, /* of a ticket: all but its hint, host and addresses */
    MAX_ESCAPED_BYTE_LENGTH = 3,
};

static bool is_hex(const char *text, size_t length)
{
    return strlen(text) == length && strspn(text, "0123456789abcdef") == length;
}

static void replace(char *text, char from, char to)
{
    for (; (text = strchr(text, from)); text++)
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
        replace(address, ':', '-');
        buffer_format(out, "+%s", address);
    }
}

static void finish(struct buffer *out, char text[TICKET_TEXT_SIZE])
{
    text_copy(text, TICKET_TEXT_SIZE, out->failed ? "" : buffer_text(out));
    buffer_release(out);
}

void contact_format(const struct contact *contact, char text[TICKET_TEXT_SIZE])
{
    struct buffer out = {0};
    add_contact(&out, contact);
    finish(&out, text);
}

void ticket_format(const struct ticket *ticket, char text[TICKET_TEXT_SIZE])
{
    struct buffer out = {0};
    buffer_format(&out, TICKET_MARK "%s+%" PRIu64 "+", ticket->id, ticket->scope);
    add_contact(&out, &ticket->origin);
    finish(&out, text);
}

static bool read_kind(const char *field, struct contact *contact)
{
    static const char *const orders[] = {"", "t", "x", "tx", "xt", NULL};
    if (!field || (*field != 'p' && *field != 's') || !text_is_one_of(field + 1, orders))
        return false;
    contact->site = *field == 's';
    return text_copy(contact->transports, sizeof contact->transports, field + 1);
}

static bool read_auth(const char *field, struct contact *contact)
{
    if (!field)
        return false;
    contact->munge = *field == 'm';
    field += contact->munge;
    return !*field || (*field == 'k' && is_hex(field + 1, KEY_FINGERPRINT_LENGTH) &&
                       text_copy(contact->key, sizeof contact->key, field + 1));
}

static bool read_text(const char *field, char *into, size_t size)
{
    struct buffer plain = {0};
    bool good = field && text_unescape(&plain, field, strlen(field)) == 0 &&
                text_copy(into, size, buffer_text(&plain));
    buffer_release(&plain);
    return good;
}

static bool read_address(char *field, struct contact *contact)
{
    struct in6_addr parsed;
    replace(field, '-', ':');
    return contact_has_room(contact) &&
           inet_pton(strchr(field, ':') ? AF_INET6 : AF_INET, field, &parsed) == 1 &&
           text_copy(contact->addresses[contact->address_count++], INET6_ADDRSTRLEN, field);
}

static bool read_contact(char *rest, struct contact *contact)
{
    *contact = (struct contact){0};
    if (!read_kind(strsep(&rest, "+"), contact) || !read_auth(strsep(&rest, "+"), contact) ||
        !read_text(strsep(&rest, "+"), contact->hint, sizeof contact->hint) ||
        !read_text(strsep(&rest, "+"), contact->host, sizeof contact->host) || !*contact->host)
        return false;
    int64_t port = text_number(strsep(&rest, "+"), UINT16_MAX);
    contact->port = (uint16_t)port;
    while (rest)
        if (!read_address(strsep(&rest, "+"), contact))
            return false;
    return port >= 0;
}

/* A word that passes is safe to put into a command line as it is. */
static bool copy_word(char copy[TICKET_TEXT_SIZE], const char *text)
{
    return text_copy(copy, TICKET_TEXT_SIZE, text) &&
           !text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                              "0123456789-._+/")];
}

int contact_parse(const char *text, struct contact *contact, struct error *error)
{
    char copy[TICKET_TEXT_SIZE];
    if (!copy_word(copy, text) || !read_contact(copy, contact))
        return error_set(error, "'%.80s' is not a daemon's contact", text);
    return 0;
}

bool ticket_like(const char *text)
{
    const char *version = text_after(text, "rk");
    size_t digits = version ? strspn(version, "0123456789") : 0;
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

static bool read_ticket(char *rest, struct ticket *ticket)
{
    const char *id = strsep(&rest, "+");
    int64_t scope = text_number(strsep(&rest, "+"), INT64_MAX);
    ticket->scope = (uint64_t)scope;
    return is_hex(id, MAP_ID_LENGTH) && text_copy(ticket->id, sizeof ticket->id, id) &&
           scope >= 0 && read_contact(rest, &ticket->origin);
}

int ticket_parse(const char *text, struct ticket *ticket, struct error *error)
{
    char copy[TICKET_TEXT_SIZE];
    const char *fields = text_after(text, TICKET_MARK);
    if (!fields && ticket_like(text))
        return error_set(error, "the ticket is from a newer rankenv; install the same version on "
                                "every node");
    if (!fields || !copy_word(copy, fields) || !read_ticket(copy, ticket))
        return error_set(error, "'%.80s' is not a ticket; rankenv list shows yours", text);
    return 0;
}
