/* A finding's remedy travels inside its text, and is split off only to be shown. */
#include "client/cli/doctor/findings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/interrupt.h"
#include "client/cli/report.h"
#include "proto/hosts/hosts.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

#define REMEDY_SEPARATOR "; "
#define DEFAULT_REMEDY "set RANKENV_LOG=FILE and try again, to see the daemon's side"

enum {
    ANSI_DIM = 2,
    ANSI_RED = 31,
    ANSI_GREEN = 32,
    ANSI_YELLOW = 33,
};

static const struct {
    const char *name; /* in JSON and in relayed lines */
    const char *label;
    int colour;
} levels[] = {
    [FINDING_OK] = {"ok", "ok", ANSI_GREEN},
    [FINDING_SKIPPED] = {"skipped", "skip", ANSI_DIM},
    [FINDING_WARNING] = {"warning", "warn", ANSI_YELLOW},
    [FINDING_FAILED] = {"failed", "FAIL", ANSI_RED},
};

struct finding_group {
    struct finding_group *next;
    struct finding finding;
    struct hosts hosts;
};

static bool wants_colour(void)
{
    const char *no_colour = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    if (no_colour && *no_colour)
        return false;
    if (terminal && strcmp(terminal, "dumb") == 0)
        return false;
    return isatty(STDOUT_FILENO);
}

void findings_init(struct findings *findings, enum findings_format format)
{
    *findings = (struct findings){.format = format, .colour = wants_colour()};
    local_host(findings->host);
    if (format == FINDINGS_JSON)
        findings->list = check_oom(json_array());
}

/* Cuts the remedy off `text` and returns it, or NULL. A failure always gets one. */
static const char *split_remedy(enum finding_level level, char *text)
{
    if (level == FINDING_OK)
        return NULL;
    char *last = NULL;
    for (char *at = strstr(text, REMEDY_SEPARATOR); at; at = strstr(at + 1, REMEDY_SEPARATOR))
        last = at;
    if (!last)
        return level == FINDING_FAILED ? DEFAULT_REMEDY : NULL;
    *last = '\0';
    return last + strlen(REMEDY_SEPARATOR);
}

static void print_as_text(const struct findings *findings, const char *hosts,
                          const struct finding *finding)
{
    char *detail = xstrdup(finding->text);
    const char *remedy = split_remedy(finding->level, detail);
    const char *label = levels[finding->level].label;
    if (findings->colour)
        printf("\033[%dm%-4s\033[0m", levels[finding->level].colour, label);
    else
        printf("%-4s", label);
    report_line("  %-9s  %s: %s", finding->check, hosts, detail);
    if (remedy)
        report_line("%17s-> %s", "", remedy);
    free(detail);
}

static void append_as_json(struct findings *findings, const char *hosts,
                           const struct finding *finding)
{
    char *detail = xstrdup(finding->text);
    const char *remedy = split_remedy(finding->level, detail);
    json_t *object =
        json_pack("{s:o, s:s, s:o, s:o, s:o}", "check", report_string(finding->check), "status",
                  levels[finding->level].name, "hosts", report_string(hosts), "detail",
                  report_string(detail), "remedy", remedy ? report_string(remedy) : json_null());
    json_array_append_new(findings->list, object);
    free(detail);
}

/* `hosts` is a folded list. */
static void add_for_hosts(struct findings *findings, const char *hosts,
                          const struct finding *finding)
{
    /* A check that was cut short says nothing about the cluster. */
    if (interrupt_is_pending())
        return;
    findings->counts[finding->level]++;
    if (findings->format == FINDINGS_RELAYED)
        printf("\n" FINDINGS_MARK "%s\t%s\t%s\n", levels[finding->level].name, finding->check,
               finding->text);
    else if (findings->format == FINDINGS_TEXT)
        print_as_text(findings, hosts, finding);
    else
        append_as_json(findings, hosts, finding);
    fflush(stdout);
}

/* Removes " on HOST", so that nodes with the same fault say the same and can be grouped. */
static void drop_own_name(char *text, const char *host)
{
    char *phrase = xasprintf(" on %s", host);
    size_t length = strlen(phrase);
    for (char *at = strstr(text, phrase); at; at = strstr(at, phrase)) {
        char *after = at + length;
        if (!*after || strchr(" :;,", *after))
            memmove(at, after, strlen(after) + 1);
        else
            at = after;
    }
    free(phrase);
}

void findings_add(struct findings *findings, enum finding_level level, const char *check,
                  const char *format, ...)
{
    struct error line; /* for its escaping, which keeps the text to one line */
    va_list args;
    va_start(args, format);
    error_vset(&line, format, args);
    va_end(args);
    drop_own_name(line.text, findings->host);
    add_for_hosts(findings, findings->host, &(struct finding){level, check, line.text});
}

int findings_finish(struct findings *findings)
{
    size_t failed = findings->counts[FINDING_FAILED];
    size_t warnings = findings->counts[FINDING_WARNING];
    if (findings->format == FINDINGS_JSON)
        report_print_json(json_pack("{s:b, s:o}", "healthy", !failed, "checks", findings->list));
    else if (findings->format == FINDINGS_TEXT)
        printf("\n%zu ok, %zu skipped, %zu warning%s, %zu failed\n", findings->counts[FINDING_OK],
               findings->counts[FINDING_SKIPPED], warnings, warnings == 1 ? "" : "s", failed);
    return failed > 0;
}

bool findings_parse(char *line, struct finding *finding)
{
    if (!text_after(line, FINDINGS_MARK))
        return false;
    char *rest = line + strlen(FINDINGS_MARK);
    const char *level = strsep(&rest, "\t");
    const char *check = strsep(&rest, "\t");
    if (!rest)
        return false;
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        if (strcmp(level, levels[i].name) == 0) {
            *finding = (struct finding){(enum finding_level)i, check, rest};
            return true;
        }
    }
    return false;
}

static struct finding_group *create_group(struct finding_groups *groups, const char *key,
                                          const struct finding *finding)
{
    struct arena *arena = &groups->arena;
    struct finding_group *group = check_oom(arena_alloc(arena, sizeof *group));
    *group = (struct finding_group){.finding.level = finding->level};
    group->finding.check = check_oom(arena_strdup(arena, finding->check));
    group->finding.text = check_oom(arena_strdup(arena, finding->text));
    check_oom_status(table_put(&groups->by_key, check_oom(arena_strdup(arena, key)), group));
    if (groups->last)
        groups->last->next = group;
    else
        groups->first = group;
    groups->last = group;
    return group;
}

void findings_group(struct finding_groups *groups, const char *host, const struct finding *finding)
{
    struct error error;
    char *key = xasprintf("%d %s %s", (int)finding->level, finding->check, finding->text);
    struct finding_group *group = table_get(&groups->by_key, key);
    if (!group)
        group = create_group(groups, key, finding);
    check_oom_status(hosts_add(&group->hosts, host, 0, &error));
    free(key);
}

void findings_add_groups(struct findings *findings, struct finding_groups *groups)
{
    for (struct finding_group *group = groups->first; group; group = group->next) {
        struct buffer folded = {0};
        check_oom_status(hosts_fold(&group->hosts, &folded));
        add_for_hosts(findings, buffer_text(&folded), &group->finding);
        buffer_release(&folded);
        hosts_release(&group->hosts);
    }
    table_release(&groups->by_key);
    arena_release(&groups->arena);
    *groups = (struct finding_groups){0};
}
