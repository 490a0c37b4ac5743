/* Files that hold a whole environment, from export -p or env. What belongs to the node, shell or
 * launcher that wrote one would be wrong in every rank. */
#include <string.h>

#include "proto/map/reading.h"
#include "proto/util/preload.h"
#include "proto/util/text.h"

enum {
    MAX_NAMES_SHOWN = 12
};

/* Shells and launchers set these, and people don't. */
static const char *const signs[] = {
    "PWD=",          "SHLVL=",        "OLDPWD=",        "_=",        "SLURM_PROCID=",
    "SLURM_JOB_ID=", "SLURM_JOBID=",  "PMIX_RANK=",     "PMI_RANK=", "PBS_JOBID=",
    "LSB_JOBID=",    "RANKENV_RANK=", "RANKENV_TICKET="};

static bool is_sign(const char *entry)
{
    for (size_t i = 0; i < COUNT_OF(signs); i++) {
        const char *value = text_after(entry, signs[i]);
        if (value)
            return value[*value == '"'] != '$';
    }
    return false;
}

enum dump dump_recognise(const char *text, size_t size, char end)
{
    int declared = 0;
    int exported = 0;
    int plain = 0;
    for (const char *line = text; line < text + size; line = strchrnul(line, end) + 1) {
        if (text_after(line, "declare -x "))
            declared += is_sign(line + strlen("declare -x "));
        else if (text_after(line, "export "))
            exported += is_sign(line + strlen("export "));
        else
            plain += is_sign(line);
    }
    if (declared > 0 || exported > 1)
        return DUMP_OF_SHELL;
    return plain > 1 ? DUMP_OF_ENV : DUMP_NONE;
}

bool dump_leaves_out(struct map_reader *reader, const char *name, const char *value,
                     struct buffer *omitted)
{
    bool hook = strcmp(name, "LD_AUDIT") == 0 && strstr(value, PRELOAD_SHIM);
    if (!hook && !reader_is_local_name(reader, name))
        return false;
    /* A launcher sets dozens, which its prefix stands for. */
    size_t prefix = strcspn(name, "_") + 1;
    bool is_family = name[prefix - 1] && prefix > 1 && !hook && !strstr(name, "_VISIBLE_");
    char shown[64];
    text_copy(shown, sizeof shown - 1, name);
    if (is_family && prefix < sizeof shown - 1) {
        memcpy(shown + prefix, "*", sizeof "*");
        if (!reader_is_local_name(reader, shown))
            text_copy(shown, sizeof shown, name);
    }
    if (omitted->size < MAX_NAMES_SHOWN * sizeof shown && !strstr(buffer_text(omitted), shown))
        buffer_format(omitted, " %s", shown);
    return true;
}

void dump_report(struct map_reader *reader, struct buffer *omitted)
{
    uint32_t line = reader->place.origin.line;
    reader->place.origin.line = 0;
    if (omitted->size > 0)
        reader_warn(reader, "left out of this dump, as they belong to one node or launcher:%s",
                    buffer_text(omitted));
    reader->place.origin.line = line;
    buffer_release(omitted);
}
