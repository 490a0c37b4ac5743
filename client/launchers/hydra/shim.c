/* Under PBS, a Hydra that was built with the TM library has PBS start its proxies, with no exec for
 * the shim to see. This puts the helper before the proxy in that request, as hydra.c does for an
 * exec. */
#include "client/launchers/shim.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/launchers/hydra/names.h"

/* As in tm.h of OpenPBS and of Torque, which we don't need in order to build. */
enum {
    TM_ESYSTEM = 17000
};
EXPORTED int tm_spawn(int argc, char **argv, char **envp, int where, void *task, void *event);

EXPORTED int tm_spawn(int argc, char **argv, char **envp, int where, void *task, void *event)
{
    __typeof__(tm_spawn) *spawn = shim_find_next("tm_spawn", __builtin_return_address(0));
    if (!spawn)
        return TM_ESYSTEM;
    shim_start();
    const char *ticket = getenv(SHIM_TICKET_VARIABLE);
    char *note = getenv(HYDRA_NOTE_VARIABLE);
    if (!ticket || !*ticket || !note || argc < 1 || strcmp(shim_basename(*argv), HYDRA_PROXY) != 0)
        return spawn(argc, argv, envp, where, task, event);

    int result = TM_ESYSTEM;
    char *word = NULL;
    char **longer = calloc((size_t)argc + HYDRA_PREFIX_WORDS + 1, sizeof *longer);
    bool is_nested = shim_is_wanted(getenv(SHIM_NESTED_VARIABLE));
    if (longer && asprintf(&word, "%s%s", is_nested ? "" : SHIM_UNNESTED_PREFIX, ticket) > 0) {
        char *const prefix[HYDRA_PREFIX_WORDS] = {shim.helper, HYDRA_PROXY_FLAG, word, note};
        memcpy(longer, prefix, sizeof prefix);
        memcpy(longer + HYDRA_PREFIX_WORDS, argv, (size_t)argc * sizeof *argv);
        result = spawn(argc + HYDRA_PREFIX_WORDS, longer, envp, where, task, event);
        free(word);
    }
    free(longer);
    return result;
}
