/* A contact says how to reach a daemon, and a ticket adds which map to ask it for. Each is one word
 * of letters, digits and "-._+/", which every shell and launcher leaves alone. Neither holds a
 * secret. docs/internals.md explains the fields.
 *
 *     rk1+ID+SCOPE+KIND+AUTH+HINT+HOST+PORT+ADDRESS+ADDRESS...
 *                  `--------------- contact ------------------' */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#include "proto/map/map.h"
#include "proto/util/error.h"

#define TICKET_VARIABLE "RANKENV_TICKET"

enum {
    KEY_FINGERPRINT_LENGTH = 8,
    CONTACT_MAX_ADDRESSES = 64,
    HOST_SIZE = 65,
    TICKET_TEXT_SIZE = 1152,
};

/* The letters that stand for transports in a contact. */
enum {
    TRANSPORT_LETTER_TCP = 't',
    TRANSPORT_LETTER_PMIX = 'x',
};

struct contact {
    bool site;          /* whether it is a site daemon */
    char transports[3]; /* letters, the preferred one first; empty: its own node only */
    bool munge;         /* whether it accepts MUNGE credentials */
    char key[KEY_FINGERPRINT_LENGTH + 1]; /* the key file's fingerprint, or empty */
    char hint[128];                       /* for the PMIx transport */
    char host[HOST_SIZE];
    uint16_t port;
    size_t address_count;
    char addresses[CONTACT_MAX_ADDRESSES][INET6_ADDRSTRLEN];
};

struct ticket {
    char id[MAP_ID_LENGTH + 1];
    uint64_t scope; /* which of the user's private daemons on that host; 0 for the site's */
    struct contact origin;
};

/* Whether one more address of any length would fit, in the contact and in a ticket made of it. The
 * host and the hint must be set already. */
bool contact_has_room(const struct contact *contact);

/* The two that format give "" when memory runs out. Those that take an error return 0 or -1. */

void contact_format(const struct contact *contact, char text[TICKET_TEXT_SIZE]);
int contact_parse(const char *text, struct contact *contact, struct error *error);

/* Whether the word is meant as a ticket, well-formed or not. */
bool ticket_has_prefix(const char *text);
/* Makes a random id for a map. */
int ticket_new_id(char id[MAP_ID_LENGTH + 1], struct error *error);
void ticket_format(const struct ticket *ticket, char text[TICKET_TEXT_SIZE]);
int ticket_parse(const char *text, struct ticket *ticket, struct error *error);
