#include "client/cli/shown_variable.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/map/quoting.h"
#include "proto/util/program.h"

enum {
    REASON_COLUMN = 40
};

void shown_variable_print(const struct shown_variable *shown)
{
    struct buffer line = {0};
    if (!shown->value && !shown->secret)
        buffer_add_text(&line, "unset ");
    quoting_write_name(&line, shown->name);
    if (shown->value) {
        buffer_add_char(&line, '=');
        quoting_write_value(&line, shown->value);
    } else if (shown->secret) {
        buffer_add_text(&line, "=<secret>");
    }
    printf("%-*s  # ", REASON_COLUMN - 2, xbuffer_text(&line));
    buffer_release(&line);
    if (!shown->rule) {
        puts(shown->reason);
        return;
    }

    const struct map_rule *rule = shown->rule;
    const char *label = shown->map;
    struct error reason; /* for its escaping: a file may be named anything */
    error_set(&reason, "%s%s%s%s", rule->origin.file ? "" : "command line: ", shown->reason,
              rule->scope ? " on " : "", rule->scope ? rule->scope->text : "");
    map_blame(rule->origin, &reason);
    printf("%s%s%s\n", label ? label : "", label ? ": " : "", reason.text);
}

/* JSON holds only UTF-8, so other bytes go under KEY_hex. */
static void put_bytes(json_t *object, const char *key, const char *text)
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

json_t *shown_variable_json(const struct shown_variable *shown)
{
    const struct map_rule *rule = shown->rule;
    const char *file = rule ? rule->origin.file : NULL;
    json_t *object = check_oom(json_object());
    put_bytes(object, "name", shown->name);
    put_bytes(object, "value", shown->value);
    json_object_set_new(object, "secret", json_boolean(shown->secret));
    put_bytes(object, "rule", shown->reason);
    put_bytes(object, "scope", rule && rule->scope ? rule->scope->text : NULL);
    put_bytes(object, "map", shown->map);
    put_bytes(object, "file", file);
    json_object_set_new(object, "line",
                        file && rule->origin.line ? json_integer(rule->origin.line) : json_null());
    return object;
}
