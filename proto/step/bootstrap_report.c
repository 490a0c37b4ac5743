/* A report is "rankenv-node: HOST CONTACT" or "rankenv-node: HOST failed CAUSE". It may begin in
 * the middle of a line, after another program's unfinished one. */
#include "proto/step/bootstrap_report.h"

#include <string.h>

#include "proto/util/text.h"

#define MARK "rankenv-node: "
#define FAILED "failed "

int bootstrap_report_format(const struct bootstrap_report *report, struct buffer *out)
{
    return buffer_format(out, MARK "%s %s%s\n", report->host, report->failed ? FAILED : "",
                         report->text);
}

bool bootstrap_report_parse(char *line, struct bootstrap_report *report)
{
    char *mark = strstr(line, MARK);
    if (!mark)
        return false;
    char *host = mark + strlen(MARK);
    char *space = strchr(host, ' ');
    if (!space)
        return false;
    *space = '\0';
    const char *cause = text_after(space + 1, FAILED);
    *report = (struct bootstrap_report){
        .host = host, .failed = cause != NULL, .text = cause ? cause : space + 1};
    return true;
}
