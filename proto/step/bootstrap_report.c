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
    char *host = strstr(line, MARK);
    char *space = host ? strchr(host + strlen(MARK), ' ') : NULL;
    if (!space)
        return false;
    *space = '\0';
    const char *cause = text_after(space + 1, FAILED);
    *report = (struct bootstrap_report){
        .host = host + strlen(MARK), .failed = cause != NULL, .text = cause ? cause : space + 1};
    return true;
}
