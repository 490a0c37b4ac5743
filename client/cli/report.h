/* Prints what a daemon has told us, as text or JSON, for list, status, explain and doctor.
 *
 * Names and reasons may come from another user or node, so no byte of them is trusted to be valid
 * UTF-8 or harmless to a terminal. */
#pragma once

#include <jansson.h>

#include "proto/wire/message.h"
#include "proto/wire/ticket.h"

/* Buffer sizes for report_duration and report_lifetime. */
enum {
    REPORT_DURATION_SIZE = 24,
    REPORT_LIFETIME_SIZE = 48,
};

/* Returns a new JSON string, never NULL. If the text isn't UTF-8, all but ASCII becomes "?". */
json_t *report_string(const char *text);
/* Sets a member to the text, which may be NULL. JSON holds only UTF-8, so other bytes go under
 * KEY_hex, and KEY is null. */
void report_set_bytes(json_t *object, const char *key, const char *text);
/* Prints the value and drops the caller's reference. NULL is taken to mean that memory ran out. */
void report_print_json(json_t *value);
/* Prints one line, with "?" for each control character. */
void report_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns the summary's ticket, parsed, or a zeroed one if it is malformed. */
struct ticket report_ticket(const Wire__Summary *summary);
/* Returns a new JSON object that describes the map. */
json_t *report_summary_json(const Wire__Summary *summary);
/* Writes when the map will end: "in 2h", "with its job", and so on. */
void report_lifetime(const Wire__Summary *summary, char *text, size_t size);
/* Writes "45s", "12m", "3h" or "2d", in the largest unit that gives at least 2. */
void report_duration(int64_t seconds, char *text, size_t size);
