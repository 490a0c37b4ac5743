/* Everything goes to stdout, whose errors main checks once at the end. */
#include "client/cli/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#include "proto/util/program.h"

json_t *report_string(const char *text)
{
    json_t *string = json_string(text);
    if (string)
        return string;
    char *plain = xstrdup(text);
    for (char *byte = plain; *byte; byte++)
        if ((unsigned char)*byte > 0x7f)
            *byte = '?';
    string = check_oom(json_string(plain));
    free(plain);
    return string;
}

void report_set_bytes(json_t *object, const char *key, const char *text)
{
    json_t *string = text ? json_string(text) : NULL;
    json_object_set_new(object, key, string ? string : json_null());
    if (string || !text)
        return;
    struct buffer hex = {0};
    for (; *text; text++)
        buffer_format(&hex, "%02x", (unsigned char)*text);
    char *hex_key = xasprintf("%s_hex", key);
    json_object_set_new(object, hex_key, check_oom(json_string(xbuffer_text(&hex))));
    free(hex_key);
    buffer_release(&hex);
}

void report_print_json(json_t *value)
{
    json_dumpf(check_oom(value), stdout, JSON_INDENT(2));
    putchar('\n');
    json_decref(value);
}

void report_line(const char *format, ...)
{
    char *line = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&line, format, args);
    va_end(args);
    check_oom_status(length < 0 ? -1 : 0);
    for (const char *byte = line; *byte; byte++)
        putchar((unsigned char)*byte < ' ' || *byte == 0x7f ? '?' : *byte);
    putchar('\n');
    free(line);
}

struct ticket report_ticket(const Wire__Summary *summary)
{
    struct ticket ticket;
    struct error malformed;
    if (ticket_parse(summary->ticket, &ticket, &malformed) < 0)
        return (struct ticket){0};
    return ticket;
}

static const char *lifetime_keyword(const Wire__Summary *summary)
{
    if (summary->held)
        return "run";
    if (summary->expires_at)
        return "ttl";
    return summary->ends_with_job ? "job" : "unused";
}

static json_t *string_or_null(const char *text)
{
    return *text ? report_string(text) : json_null();
}

json_t *report_summary_json(const Wire__Summary *summary)
{
    struct ticket ticket = report_ticket(summary);
    json_t *object = check_oom(json_object());
    json_object_set_new(object, "id", report_string(ticket.id));
    json_object_set_new(object, "name", string_or_null(summary->name));
    json_object_set_new(object, "ticket", report_string(summary->ticket));
    json_object_set_new(object, "version", json_integer(summary->version));
    json_object_set_new(object, "owner", json_integer(summary->owner));
    json_object_set_new(object, "host", report_string(ticket.origin.host));
    json_object_set_new(object, "daemon", report_string(ticket.origin.site ? "site" : "private"));
    json_object_set_new(object, "bytes", json_integer((json_int_t)summary->bytes));
    json_object_set_new(object, "launch_count", json_integer((json_int_t)summary->launches));
    json_object_set_new(object, "published_at", json_integer(summary->published_at));
    json_object_set_new(object, "ends", report_string(lifetime_keyword(summary)));
    json_object_set_new(object, "expires_at",
                        summary->expires_at ? json_integer(summary->expires_at) : json_null());
    json_object_set_new(object, "outer", string_or_null(summary->outer));
    return object;
}

void report_duration(int64_t seconds, char *text, size_t size)
{
    static const struct {
        int64_t seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    size_t unit = 0;
    while (units[unit].seconds > 1 && seconds < 2 * units[unit].seconds)
        unit++;
    snprintf(text, size, "%" PRId64 "%c", seconds > 0 ? seconds / units[unit].seconds : 0,
             units[unit].letter);
}

void report_lifetime(const Wire__Summary *summary, char *text, size_t size)
{
    char left[REPORT_DURATION_SIZE];
    report_duration(summary->expires_at - time(NULL), left, sizeof left);
    if (summary->held)
        snprintf(text, size, "with its run");
    else if (summary->expires_at)
        snprintf(text, size, "in %s", left);
    else if (summary->ends_with_job)
        snprintf(text, size, "with its job");
    else
        snprintf(text, size, "when unused for 7d");
}
