/* What doctor finds. Text is printed as it comes, and JSON at the end. On the other nodes, doctor
 * prints its findings as marked lines, which the head parses and folds. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "proto/util/arena.h"
#include "proto/util/table.h"
#include "proto/wire/ticket.h"

enum finding_level {
    FINDING_OK,
    FINDING_SKIPPED,
    FINDING_WARNING, /* launches work all the same, or the fault isn't ours */
    FINDING_FAILED,
};

struct finding {
    enum finding_level level;
    const char *check;
    const char *text; /* unless it is OK, what follows the last "; " is shown as the remedy */
};

enum findings_format {
    FINDINGS_TEXT,
    FINDINGS_JSON,
    FINDINGS_RELAYED, /* from a node, for the head to parse */
};

struct findings {
    enum findings_format format;
    char host[HOST_SIZE];
    bool colour;
    json_t *list;
    size_t counts[FINDING_FAILED + 1];
};

/* Other nodes' findings, grouped so that nodes which say the same share a line. A zeroed set is
 * empty. */
struct finding_groups {
    struct table by_key;
    struct finding_group *first; /* in the order in which they came */
    struct finding_group *last;
    struct arena arena;
};

/* A relayed line is this mark, the level, the check and the text, with tabs between them. */
#define FINDINGS_MARK "rankenv-doctor\t"
/* How a relayed failure starts, for shell code that reports one. */
#define FINDINGS_RELAYED_FAILURE FINDINGS_MARK "failed\t"

void findings_init(struct findings *findings, enum findings_format format);
/* Adds a finding about this node. While an interrupt is pending, findings are dropped. */
void findings_add(struct findings *findings, enum finding_level level, const char *check,
                  const char *format, ...) __attribute__((format(printf, 4, 5)));
/* Prints the totals or the JSON. Returns the exit status: 1 if anything failed, or else 0. */
int findings_finish(struct findings *findings);

/* Cuts a relayed line up in place, and points `finding` into it. Returns false for any other line,
 * such as a login banner's. */
bool findings_parse(char *line, struct finding *finding);
/* Copies the host and the finding into the set. */
void findings_group(struct finding_groups *groups, const char *host, const struct finding *finding);
/* Adds one finding for each group, and empties the set. */
void findings_add_groups(struct findings *findings, struct finding_groups *groups);
