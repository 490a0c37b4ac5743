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
    for (const char *byte = check_oom(length < 0 ? NULL : line); *byte; byte++)
        putchar((unsigned char)*byte < ' ' || *byte == 0x7f ? '?' : *byte);
    putchar('\n');
    free(line);
}

struct ticket report_ticket(const Wire__Summary *summary)
{
    struct ticket ticket;
    struct error malformed;
    return ticket_parse(summary->ticket, &ticket, &malformed) == 0 ? ticket : (struct ticket){0};
}

static const char *lifetime(const Wire__Summary *summary)
{
    if (summary->held)
        return "run";
    if (summary->expires_at)
        return "ttl";
    return summary->ends_with_job ? "job" : "unused";
}

json_t *report_summary_json(const Wire__Summary *summary)
{
    struct ticket ticket = report_ticket(summary);
    return check_oom(json_pack(
        "{s:s, s:o, s:o, s:I, s:I, s:o, s:s, s:I, s:I, s:I, s:s, s:o, s:o}", "id", ticket.id,
        "name", *summary->name ? report_string(summary->name) : json_null(), "ticket",
        report_string(summary->ticket), "version", (json_int_t)summary->version, "owner",
        (json_int_t)summary->owner, "host", report_string(ticket.origin.host), "daemon",
        ticket.origin.site ? "site" : "private", "bytes", (json_int_t)summary->bytes,
        "launch_count", (json_int_t)summary->launches, "published_at",
        (json_int_t)summary->published_at, "ends", lifetime(summary), "expires_at",
        summary->expires_at ? json_integer(summary->expires_at) : json_null(), "outer",
        *summary->outer ? report_string(summary->outer) : json_null()));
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

void report_ending(const Wire__Summary *summary, char *text, size_t size)
{
    char left[24];
    report_duration(summary->expires_at - time(NULL), left, sizeof left);
    if (summary->held)
        snprintf(text, size, "with its run");
    else if (summary->expires_at)
        snprintf(text, size, "in %s", left);
    else
        snprintf(text, size, summary->ends_with_job ? "with its job" : "when unused for 7d");
}
