/* What list and status share in showing a published map, as text and as JSON. */
#pragma once

#include <jansson.h>

#include "proto/wire/message.h"
#include "proto/wire/ticket.h"

/* Never NULL: bytes that aren't UTF-8 become "?". */
json_t *report_string(const char *text);
/* Prints it and lets it go. */
void report_print_json(json_t *value);
/* A line of text in which nothing can act on the terminal. */
void report_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* What the summary's ticket holds; all blank if it can't be read. */
struct ticket report_ticket(const Wire__Summary *summary);
json_t *report_summary_json(const Wire__Summary *summary);
/* What will end the map: "in 2h", "with its job", and so on. */
void report_ending(const Wire__Summary *summary, char *text, size_t size);
/* "45s", "12m", "3h" or "2d". */
void report_duration(int64_t seconds, char *text, size_t size);
