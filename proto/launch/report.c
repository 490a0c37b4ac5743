#include "proto/launch/report.h"

#include <string.h>

#include "proto/base/text.h"

#define MARK "rankenv-node: "
#define FAILED "failed "

int report_format(const struct report *report, struct buffer *out)
{
    return buffer_format(out, MARK "%s %s%s\n", report->host, report->failed ? FAILED : "",
                         report->text);
}

bool report_parse(char *line, struct report *report)
{
    char *host = strstr(line, MARK);
    char *space = host ? strchr(host + strlen(MARK), ' ') : NULL;
    if (!space)
        return false;
    *space = '\0';
    const char *cause = text_after(space + 1, FAILED);
    *report = (struct report){
        .host = host + strlen(MARK), .failed = cause != NULL, .text = cause ? cause : space + 1};
    return true;
}
