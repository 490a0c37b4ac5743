/* Finds the word that someone probably meant. Set `typed`, zero the rest, and offer candidates. */
#pragma once

#include <stddef.h>

struct suggestion {
    const char *typed;
    size_t distance;
    char word[64]; /* empty while nothing is near */
    char hint[96]; /* "; did you mean WORD?" to end a message with, or empty */
};

void suggest_offer(struct suggestion *suggestion, const char *candidate);
