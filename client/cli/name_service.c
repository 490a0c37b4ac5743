/* Each lookup runs getent with no timeout, and picks one field from its first line. */
#include "client/cli/name_service.h"

#include <stdio.h>
#include <string.h>

#include "proto/util/program.h"
#include "proto/util/subprocess.h"

enum {
    MAX_OUTPUT_BYTES = 64 * 1024,
};

static char *getent_field(const char *database, const char *key, const char *separators, int field)
{
    struct buffer output = {.cap = MAX_OUTPUT_BYTES};
    char *argv[] = {"getent", "--", (char *)database, (char *)key, NULL};
    subprocess_tool_output(argv, SUBPROCESS_NO_TIMEOUT, &output);
    char *rest = output.data;
    char *word = strsep(&rest, separators);
    for (int i = 0; i < field; i++)
        word = strsep(&rest, separators);
    char *copy = word && *word ? xstrdup(word) : NULL;
    buffer_release(&output);
    return copy;
}

static char *look_up_account(uid_t uid, enum account_field field)
{
    char key[sizeof "4294967295"];
    snprintf(key, sizeof key, "%u", uid);
    return getent_field("passwd", key, ":\n", field);
}

char *name_service_user(uid_t uid)
{
    return look_up_account(uid, ACCOUNT_NAME);
}

char *name_service_home(uid_t uid)
{
    return look_up_account(uid, ACCOUNT_HOME);
}

char *name_service_address(const char *host)
{
    return getent_field("ahosts", host, " \t\n", 0);
}
