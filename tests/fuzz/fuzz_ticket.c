/* Whatever reads as a ticket or a contact is a plain word, and is written back as an equal one. */
#include <stdlib.h>
#include <string.h>

#include "proto/wire/ticket.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct ticket ticket;
    struct error error;
    char first[TICKET_TEXT_SIZE];
    char second[TICKET_TEXT_SIZE];
    char *text = strndup((const char *)data, size);
    if (contact_parse(text, &ticket.origin, &error) == 0 && strpbrk(text, " ;$'\"\n:,="))
        abort();
    if (ticket_parse(text, &ticket, &error) == 0) {
        ticket_format(&ticket, first);
        if (strpbrk(text, " ;$'\"\n:,=") || ticket_parse(first, &ticket, &error) < 0)
            abort();
        ticket_format(&ticket, second);
        if (strcmp(first, second) != 0)
            abort();
    }
    free(text);
    return 0;
}
