#include "client/cli/name_service.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/io.h"
#include "proto/base/program.h"

enum {
    MOST_BYTES = 64 * 1024,
    NAME_FIELD = 0,
    HOME_FIELD = 5,
};

static void run_getent(const char *database, const char *key, struct buffer *said)
{
    int ends[2];
    pid_t pid;
    posix_spawn_file_actions_t actions;
    char *argv[] = {"/usr/bin/getent", "--", (char *)database, (char *)key, NULL};
    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    int cause = posix_spawn(&pid, argv[0], &actions, NULL, argv, environ);
    if (cause)
        cause = posix_spawnp(&pid, "getent", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    io_read_all(ends[0], said);
    close(ends[0]);
    if (!cause)
        TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
}

static char *look_up(const char *database, const char *key, const char *separators, int field)
{
    struct buffer said = {.cap = MOST_BYTES};
    run_getent(database, key, &said);
    char *rest = said.data;
    char *word = strsep(&rest, separators);
    while (field-- > 0)
        word = strsep(&rest, separators);
    word = word && *word ? must_strdup(word) : NULL;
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
