/* Reads OpenSSH's command line, to find a remote command that is the user's own. */
#include "client/launchers/ssh/ssh.h"

#include <ctype.h>
#include <string.h>

#include "proto/base/text.h"

#define WITH_VALUE "BDEFIJLOPQRSWbceilmopw"
/* Tunnels, subsystems, and questions to ssh itself. */
#define RUNS_NOTHING "GNOQVWs"

struct reading {
    struct ssh_line line;
    bool leave;
};

static void name_user(struct ssh_line *line, const char *user, size_t length)
{
    /* For ssh the first counts. */
    if (!line->user) {
        line->user = user;
        line->user_length = length;
    }
}

static void read_setting(struct reading *reading, const char *setting)
{
    size_t key = strcspn(setting, "= \t");
    const char *value = setting + key + strspn(setting + key, "= \t");
    const char *number = text_after(setting, SSH_RANK_OPTION);
    if (number)
        reading->line.rank = (int32_t)text_number(number, FACTS_MOST_RANKS - 1);
    else if (key == strlen("User") && strncasecmp(setting, "User", key) == 0)
        name_user(&reading->line, value, strlen(value));
    else if (key == strlen("SessionType") && strncasecmp(setting, "SessionType", key) == 0)
        reading->leave |= strcasecmp(value, "default") != 0;
}

/* Returns how many words it took. */
static size_t read_option(struct reading *reading, char *const *words)
{
    for (const char *letter = words[0] + 1; *letter; letter++) {
        reading->leave |= !isalnum((unsigned char)*letter) || strchr(RUNS_NOTHING, *letter);
        if (!strchr(WITH_VALUE, *letter))
            continue;
        const char *value = letter[1] ? letter + 1 : words[1];
        if (value && *letter == 'l')
            name_user(&reading->line, value, strlen(value));
        if (value && *letter == 'o')
            read_setting(reading, value);
        return letter[1] || !value ? 1 : 2;
    }
    return 1;
}

static void read_destination(struct reading *reading, const char *destination)
{
    if (text_after(destination, "ssh://"))
        destination += strlen("ssh://");
    const char *at = strrchr(destination, '@');
    if (at)
        name_user(&reading->line, destination, (size_t)(at - destination));
    reading->line.host = at ? at + 1 : destination;
}

/* The far end of a program that uses ssh as its pipe. */
static bool is_transfer(char *const *words)
{
    static const char *const servers[] = {"git-upload-pack",
                                          "git-receive-pack",
                                          "git-upload-archive",
                                          "git-lfs-authenticate",
                                          "git-lfs-transfer",
                                          "git-annex-shell",
                                          "sftp-server",
                                          "svnserve",
                                          "mosh-server",
                                          "pdcp",
                                          "rpdcp",
                                          NULL};
    char first[PATH_MAX];
    text_copy(first, sizeof first, words[0] + strspn(words[0], " '\""));
    first[strcspn(first, " '\"")] = '\0';
    if (text_is_one_of(text_basename(first), servers))
        return true;
    bool scp = strcmp(text_basename(first), "scp") == 0;
    bool rsync = false;
    for (; *words; words++) {
        rsync |= strstr(*words, "rsync") != NULL;
        if ((rsync && strstr(*words, "--server")) ||
            (scp && (strstr(*words, " -t ") || strstr(*words, " -f "))))
            return true;
    }
    return false;
}

struct ssh_line ssh_read_line(const struct command *command)
{
    struct reading reading = {.line.rank = FACT_UNKNOWN};
    bool destined = false;
    bool options = true;
    size_t at = 1;
    /* Options may stand on either side of the destination. */
    while (at < command->count) {
        const char *word = command->argv[at];
        if (options && strcmp(word, "--") == 0) {
            options = false;
            at++;
        } else if (options && word[0] == '-' && word[1]) {
            at += read_option(&reading, command->argv + at);
        } else if (!destined) {
            read_destination(&reading, word);
            destined = true;
            at++;
        } else {
            break;
        }
    }
    char *const *remote = command->argv + at;
    if (at < command->count && (**remote || remote[1]) && !reading.leave && !is_transfer(remote) &&
        !launcher_is_daemon(remote))
        reading.line.command = at;
    return reading.line;
}
