/* This is no parser of bash. It follows quotes and arithmetic, which is enough to find the names
 * that one simple command reads. */
#include "client/rules/script_command.h"

#include <ctype.h>
#include <string.h>

#include "proto/map/facts.h"
#include "proto/util/text.h"

static bool is_set_by_launcher(const char *name)
{
    static const char *const names[] = {"SLURM_PROCID",
                                        "SLURM_LOCALID",
                                        "SLURM_NODEID",
                                        "SLURM_GTIDS",
                                        "SLURMD_NODENAME",
                                        "PMI_RANK",
                                        "PMIX_RANK",
                                        "MPI_LOCALRANKID",
                                        "FLUX_TASK_RANK",
                                        "FLUX_TASK_LOCAL_ID",
                                        "PALS_RANKID",
                                        "PALS_LOCAL_RANKID",
                                        NULL};
    return text_is_one_of(name, names) || text_after(name, "OMPI_COMM_WORLD_") ||
           text_after(name, "MV2_COMM_WORLD_") || fact_from_name(name) != FACT_NONE;
}

/* Returns the length of the name at `text`, which may be 0, and copies as much of it as fits. */
static size_t read_name(const char *text, char name[TEMPLATE_MAX_NAME_LENGTH + 1])
{
    size_t length = strspn(text, TEXT_NAME_BYTES);
    size_t copied = length < TEMPLATE_MAX_NAME_LENGTH ? length : TEMPLATE_MAX_NAME_LENGTH;
    memcpy(name, text, copied);
    name[copied] = '\0';
    return length;
}

bool script_command_reads_rank(const char *command, const struct env *per_rank,
                               char name[TEMPLATE_MAX_NAME_LENGTH + 1])
{
    if (text_after(command, "echo ") || text_after(command, "unset "))
        return false;
    bool in_double_quotes = false;
    /* Of the parentheses in arithmetic, where a name needs no "$". */
    int depth = text_after(command, "let ") ? 1 : 0;
    for (const char *at = command; *at;) {
        const char *after_dollar = text_after(at, "${");
        if (!after_dollar)
            after_dollar = text_after(at, "$");
        if (after_dollar || isalpha((unsigned char)*at) || *at == '_') {
            at = after_dollar ? after_dollar : at;
            at += read_name(at, name);
            if (!after_dollar && at[0] == '=' && at[1] != '=')
                continue;
            /* Subscripts, tests and printenv need no "$" either. A launcher's names are no common
             * words, so they count wherever they stand. */
            if (is_set_by_launcher(name) ||
                ((after_dollar || depth > 0) && env_get(per_rank, name)))
                return true;
            continue;
        }
        if (*at == '(' && (depth > 0 || at[1] == '('))
            depth++;
        else if (*at == ')' && depth > 0)
            depth--;
        else if (*at == '"')
            in_double_quotes = !in_double_quotes;
        else if (text_after(at, "\\$"))
            at += 1 + strspn(at + 2, TEXT_NAME_BYTES);
        else if (*at == '\\' && at[1])
            at++;
        else if (*at == '\'' && !in_double_quotes && strchr(at + 1, '\''))
            at = strchr(at + 1, '\'');
        at++;
    }
    return false;
}

static bool starts_with_old_value(const char *value, const char *name)
{
    char first[TEMPLATE_MAX_NAME_LENGTH + 1];
    value += *value == '"';
    if (*value++ != '$')
        return false;
    read_name(value + (*value == '{'), first);
    return strcmp(first, name) == 0;
}

void script_command_note_values(const char *command, struct env *per_rank, struct env *appended)
{
    char name[TEMPLATE_MAX_NAME_LENGTH + 1];
    const char *word = command;
    if (text_after(command, "export ") || text_after(command, "local "))
        word = strchr(command, ' ') + 1;
    const char *sign = word + read_name(word, name);
    const char *value = text_after(sign, "=");
    if (!*name || !(value || text_after(sign, "+=")))
        return;
    if (value)
        env_set(per_rank, name, NULL);
    if (value && !starts_with_old_value(value, name))
        env_set(appended, name, "");
    else if (!env_get(appended, name))
        env_set(appended, name, "yes");
}
