/* Names, values and files are the user's text, and may hold any byte. */
#include "client/cli/shown_variable.h"

#include <stdio.h>
#include <string.h>

#include "client/cli/report.h"
#include "proto/map/writer.h"
#include "proto/util/program.h"

enum {
    REASON_COLUMN = 40
};

void shown_variable_origin(const struct shown_variable *shown, struct buffer *out)
{
    /* An error escapes control characters. */
    struct error text;
    error_set(&text, "%s%s%s%s", shown->is_from_rule && !shown->origin.file ? "command line: " : "",
              shown->reason, shown->scope ? " on " : "", shown->scope ? shown->scope : "");
    map_prefix_origin(shown->origin, &text);
    if (shown->map_label)
        error_prefix(&text, "%s: ", shown->map_label);
    if (shown->assumes && shown->is_from_rule)
        error_set(&text, "%s; assumes this shell's %s", text.text, shown->assumes);
    else if (shown->assumes)
        error_set(&text, "%s; assumed from this shell", text.text);
    buffer_add_text(out, text.text);
}

void shown_variable_print(const struct shown_variable *shown)
{
    struct buffer line = {0};
    if (!shown->value && !shown->secret)
        buffer_add_text(&line, "unset ");
    writer_quote_name(&line, shown->name);
    if (shown->value) {
        buffer_add_char(&line, '=');
        writer_quote_value(&line, shown->value);
    } else if (shown->secret) {
        buffer_add_text(&line, "=<secret>");
    }
    printf("%-*s  # ", REASON_COLUMN - 2, xbuffer_text(&line));
    buffer_truncate(&line, 0);
    shown_variable_origin(shown, &line);
    puts(xbuffer_text(&line));
    buffer_release(&line);
}

json_t *shown_variable_json(const struct shown_variable *shown)
{
    struct map_origin origin = shown->origin;
    json_t *object = check_oom(json_object());
    report_set_bytes(object, "name", shown->name);
    report_set_bytes(object, "value", shown->value);
    json_object_set_new(object, "secret", json_boolean(shown->secret));
    report_set_bytes(object, "rule", shown->reason);
    report_set_bytes(object, "scope", shown->scope);
    report_set_bytes(object, "map", shown->map_label);
    report_set_bytes(object, "file", origin.file);
    json_object_set_new(object, "line",
                        origin.file && origin.line ? json_integer(origin.line) : json_null());
    report_set_bytes(object, "assumes", shown->assumes);
    return object;
}
