/* Tells the command that starts a launcher's daemon from one that starts a rank. */
#include "client/launchers/launcher.h"

#include <string.h>

/* A daemon always has options, which tells it from a mere mention, as in "pgrep orted". */
static bool word_starts_daemon(const char *word, const char *next_word)
{
    static const char *const daemons[] = {
        "orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy", "pmi_proxy", "rankenvd", NULL};
    for (const char *const *name = daemons; *name; name++) {
        for (const char *at = word; (at = strstr(at, *name)); at++) {
            const char *end = at + strlen(*name);
            end += strspn(end, "\"'");
            const char *next = end + strspn(end, " ");
            bool whole = (at == word || strchr("/ \"';(", at[-1])) && (next > end || !*end);
            if (!*next && next_word)
                next = next_word;
            if (whole && next[strspn(next, "\"'")] == '-')
                return true;
        }
    }
    return false;
}

bool launcher_is_daemon(char *const *words)
{
    for (; *words; words++)
        if (word_starts_daemon(words[0], words[1]))
            return true;
    return false;
}
