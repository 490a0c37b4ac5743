#include "client/cli/hints.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/map/fact_names.h"
#include "proto/map/globs.h"
#include "proto/map/scope.h"
#include "proto/util/text.h"

static const struct habit {
    const char *theirs;
    const char *ours;
} habits[] = {
    {"-e", "set"},    {"-genv", "set"}, {"--export", "set"},        {"-genvlist", "forward"},
    {"-u", "unset"},  {"-i", "clean"},  {"-genvnone", "clean"},     {"--env-file", "file"},
    {"-np", "ranks"}, {"-n", "size"},   {"-ppn", "ranks-per-host"}, {"--ntasks", "ranks"},
};

const char *hints_our_word(const char *option)
{
    for (size_t i = 0; i < COUNT_OF(habits); i++)
        if (strcmp(option, habits[i].theirs) == 0)
            return habits[i].ours;
    return NULL;
}

int hints_check_bare_assignment(const char *word, bool follows_scope, struct error *warning)
{
    int length = (int)strcspn(word, "=");
    const char *value = word + length;
    if (length > 1 && value[-1] == '+')
        return error_set(warning, "%.*s= sets a variable with + in its name; use --append", length,
                         word);
    if (follows_scope && scope_starts_term(word))
        return error_set(warning,
                         "%.*s= sets a variable here; to narrow the scope, put it in one pair of "
                         "quotes with the word after --on",
                         length, word);
    if (strstr(value, "$" OWN_PREFIX) || strstr(value, "${" OWN_PREFIX))
        return error_set(warning,
                         "the $ in the value of %.*s stays as it is; put --template before it to "
                         "expand it, or --set to say that it is meant",
                         length, word);
    return 0;
}

int hints_check_rule(const struct map_word *rule, const char *argument, struct error *warning)
{
    if (!argument)
        return 0;
    size_t length = strcspn(argument, "=");
    if (rule->kind == MAP_TEMPLATE && !strchr(argument + length, '$'))
        return error_set(warning,
                         "template %.*s has no $ in it; if your shell expanded it, use single "
                         "quotes",
                         (int)length, argument);
    /* A plain name that was forwarded does exist, and a backslash shows that the name is meant. */
    bool checked = rule->kind == MAP_FORWARD && (argument[length] || glob_is_plain(argument));
    if (rule->syntax == MAP_TAKES_NAMES && !checked && strpbrk(argument, ", ") &&
        !strchr(argument, '\\'))
        return error_set(warning, "--%s takes '%.80s' as one name; repeat the option for each",
                         rule->name, argument);
    return 0;
}

const char *hints_file_hint(const char *word)
{
    struct stat status;
    bool data =
        word && stat(word, &status) == 0 && S_ISREG(status.st_mode) && access(word, X_OK) < 0;
    return data ? "; to read the file, put -f before it" : "";
}
