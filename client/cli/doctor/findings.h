/* What doctor finds, shown as it comes. The text of a warning or a failure is "CAUSE; REMEDY". */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "proto/wire/ticket.h"

enum level {
    LEVEL_OK,
    LEVEL_SKIPPED,
    LEVEL_WARNING, /* launches work all the same, or the fault isn't ours */
    LEVEL_FAILED,
};

struct finding {
    enum level level;
    const char *check;
    const char *text;
};

struct findings {
    enum findings_format {
        FINDINGS_TEXT,
        FINDINGS_JSON,
        FINDINGS_RELAYED, /* from a node, for the head to parse */
    } format;
    char host[HOST_SIZE];
    bool colour;
    json_t *list;
    size_t counts[LEVEL_FAILED + 1];
};

/* What a relayed failure starts with, for shell code that reports one. Then: CHECK, a tab, TEXT. */
#define FINDINGS_RELAYED_FAILURE "rankenv-doctor\tfailed\t"

void findings_init(struct findings *findings, enum findings_format format);
/* About this node. */
void findings_add(struct findings *findings, enum level level, const char *check,
                  const char *format, ...) __attribute__((format(printf, 4, 5)));
/* `hosts` is a folded list. */
void findings_add_for(struct findings *findings, const char *hosts, const struct finding *finding);
/* Cuts a relayed line up in place. False for any other line, such as a login banner's. */
bool findings_parse(char *line, struct finding *finding);
/* Prints what is left to print. Returns the exit status: 1 if anything failed. */
int findings_finish(struct findings *findings);
