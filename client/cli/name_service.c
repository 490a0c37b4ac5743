#include "client/cli/name_service.h"

#include <stdio.h>
#include <string.h>

#include "proto/util/capture.h"
#include "proto/util/program.h"

enum {
    MAX_BYTES = 64 * 1024,
    NAME_FIELD = 0,
    HOME_FIELD = 5,
};

static char *look_up(const char *database, const char *key, const char *separators, int field)
{
    struct buffer said = {.cap = MAX_BYTES};
    char *argv[] = {"getent", "--", (char *)database, (char *)key, NULL};
    capture_output(argv, SUBPROCESS_NO_TIMEOUT, &said);
    char *rest = said.data;
    char *word = strsep(&rest, separators);
    while (field-- > 0)
        word = strsep(&rest, separators);
    word = word && *word ? xstrdup(word) : NULL;
    buffer_release(&said);
    return word;
}

static char *look_up_account(uid_t uid, int field)
{
    char key[16];
    snprintf(key, sizeof key, "%u", uid);
    return look_up("passwd", key, ":\n", field);
}

char *name_service_user(uid_t uid)
{
    return look_up_account(uid, NAME_FIELD);
}

char *name_service_home(uid_t uid)
{
    return look_up_account(uid, HOME_FIELD);
}

char *name_service_address(const char *host)
{
    return look_up("ahosts", host, " \t\n", 0);
}
