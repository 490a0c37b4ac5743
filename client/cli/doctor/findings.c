#include "client/cli/doctor/findings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/doctor/interrupt.h"
#include "client/cli/report.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

#define MARK "rankenv-doctor\t"
#define LAST_RESORT "set RANKENV_LOG=FILE and try again, to see the daemon's side"

static const struct {
    const char *name;
    const char *label;
    int colour;
} levels[] = {
    [LEVEL_OK] = {"ok", "ok", 32},
    [LEVEL_SKIPPED] = {"skipped", "skip", 2},
    [LEVEL_WARNING] = {"warning", "warn", 33},
    [LEVEL_FAILED] = {"failed", "FAIL", 31},
};

static bool wants_colour(void)
{
    const char *refusal = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(refusal && *refusal) &&
           !(terminal && strcmp(terminal, "dumb") == 0);
}

void findings_init(struct findings *findings, enum findings_format format)
{
    *findings = (struct findings){.format = format, .colour = wants_colour()};
    local_host(findings->host);
    if (format == FINDINGS_JSON)
        findings->list = check_oom(json_array());
}

/* Cuts the remedy off `text`. A failure always has one. */
static const char *split_remedy(enum level level, char *text)
{
    char *last = NULL;
    for (char *next = text; level != LEVEL_OK && (next = strstr(next, "; ")); next++)
        last = next;
    if (!last)
        return level == LEVEL_FAILED ? LAST_RESORT : NULL;
    *last = '\0';
    return last + strlen("; ");
}

static void print_text(const struct findings *findings, const char *hosts,
                       const struct finding *finding, const char *remedy)
{
    const char *label = levels[finding->level].label;
    if (findings->colour)
        printf("\033[%dm%-4s\033[0m", levels[finding->level].colour, label);
    else
        printf("%-4s", label);
    report_line("  %-9s  %s: %s", finding->check, hosts, finding->text);
    if (remedy)
        report_line("%17s-> %s", "", remedy);
}

void findings_add_for(struct findings *findings, const char *hosts, const struct finding *finding)
{
    /* A check that was cut short says nothing of the cluster. */
    if (interrupt_is_pending())
        return;
    char *text = xstrdup(finding->text);
    const char *remedy = split_remedy(finding->level, text);
    const char *level = levels[finding->level].name;
    findings->counts[finding->level]++;
    if (findings->format == FINDINGS_RELAYED)
        printf("\n" MARK "%s\t%s\t%s\n", level, finding->check, finding->text);
    else if (findings->format == FINDINGS_TEXT)
        print_text(findings, hosts, &(struct finding){finding->level, finding->check, text},
                   remedy);
    else
        json_array_append_new(findings->list,
                              json_pack("{s:o, s:s, s:o, s:o, s:o}", "check",
                                        report_string(finding->check), "status", level, "hosts",
                                        report_string(hosts), "detail", report_string(text),
                                        "remedy", remedy ? report_string(remedy) : json_null()));
    fflush(stdout);
    free(text);
}

/* Without "on n7", nodes with one fault say the same and can be folded. */
static void drop_own_name(char *text, const char *host)
{
    char *phrase = xasprintf(" on %s", host);
    size_t length = strlen(phrase);
    for (char *at = text; (at = strstr(at, phrase));) {
        if (strchr(" :;,", at[length]))
            memmove(at, at + length, strlen(at + length) + 1);
        else
            at += length;
    }
    free(phrase);
}

void findings_add(struct findings *findings, enum level level, const char *check,
                  const char *format, ...)
{
    struct error line;
    va_list args;
    va_start(args, format);
    error_vset(&line, format, args);
    va_end(args);
    drop_own_name(line.text, findings->host);
    findings_add_for(findings, findings->host, &(struct finding){level, check, line.text});
}

bool findings_parse(char *line, struct finding *finding)
{
    if (!text_after(line, MARK))
        return false;
    line += strlen(MARK);
    const char *level = strsep(&line, "\t");
    finding->check = strsep(&line, "\t");
    finding->text = line;
    for (size_t i = 0; line && i < COUNT_OF(levels); i++) {
        finding->level = (enum level)i;
        if (strcmp(level, levels[i].name) == 0)
            return true;
    }
    return false;
}

int findings_finish(struct findings *findings)
{
    size_t failed = findings->counts[LEVEL_FAILED];
    size_t warnings = findings->counts[LEVEL_WARNING];
    if (findings->format == FINDINGS_JSON)
        report_print_json(json_pack("{s:b, s:o}", "healthy", !failed, "checks", findings->list));
    else if (findings->format == FINDINGS_TEXT)
        printf("\n%zu ok, %zu skipped, %zu warning%s, %zu failed\n", findings->counts[LEVEL_OK],
               findings->counts[LEVEL_SKIPPED], warnings, warnings == 1 ? "" : "s", failed);
    return failed > 0;
}
