/* Each list of words is in the order of its enum, so a word's index is its value. */
#include "client/rpc/settings.h"

#include <stdio.h>
#include <string.h>

#include "proto/util/text.h"
#include "proto/wire/ports.h"

/* Returns the index of `word` in `words`, or -1. `words` ends with NULL, and its first is the
 * default. `setting` is for the message. */
static int parse_choice(const char *setting, const char *word, const char *const *words,
                        struct error *error)
{
    if (!word || !*word)
        return 0;
    for (int i = 0; words[i]; i++)
        if (strcmp(word, words[i]) == 0)
            return i;

    char choices[64];
    text_copy(choices, sizeof choices, words[0]);
    for (int i = 1; words[i]; i++) {
        size_t used = strlen(choices);
        snprintf(choices + used, sizeof choices - used, "%s%s", words[i + 1] ? ", " : " or ",
                 words[i]);
    }
    return error_set(error, "%s is %s, not '%s'", setting, choices, word);
}

int settings_daemon(const struct env *env, enum daemon_setting *setting, struct error *error)
{
    int chosen = parse_choice("RANKENV_DAEMON", env_get(env, "RANKENV_DAEMON"),
                              (const char *[]){"auto", "private", "site", NULL}, error);
    *setting = (enum daemon_setting)chosen;
    return chosen < 0 ? -1 : 0;
}

int settings_srun(const struct env *env, enum srun_setting *setting, struct error *error)
{
    int chosen = parse_choice("RANKENV_SRUN_HOOK", env_get(env, "RANKENV_SRUN_HOOK"),
                              (const char *[]){"auto", "prolog", NULL}, error);
    *setting = (enum srun_setting)chosen;
    return chosen < 0 ? -1 : 0;
}

int settings_transport(const char *word, Wire__Transport *transport, struct error *error)
{
    int chosen =
        parse_choice("--transport", word, (const char *[]){"auto", "tcp", "pmix", NULL}, error);
    *transport = (Wire__Transport)chosen;
    return chosen < 0 ? -1 : 0;
}

int settings_reach(const struct env *env, Wire__Reach *reach, struct error *error)
{
    const char *ports = env_get(env, "RANKENV_PORTS");
    int auth = parse_choice("RANKENV_AUTH", env_get(env, "RANKENV_AUTH"),
                            (const char *[]){"auto", "munge", "key", NULL}, error);
    if (auth < 0)
        return -1;
    reach->auth = (Wire__Auth)auth;
    return ports_parse(ports, reach, error);
}
