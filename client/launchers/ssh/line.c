/* Reads OpenSSH's command line, to find a remote command that is the user's own. */
#include "client/launchers/ssh/ssh.h"

#include <ctype.h>
#include <string.h>

#include "proto/util/text.h"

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
        reading->line.rank = (int32_t)text_number(number, FACTS_MAX_RANKS - 1);
    else if (key == strlen("User") && strncasecmp(setting, "User", key) == 0)
        name_user(&reading->line, value, strlen(value));
    else if (key == strlen("SessionType") && strncasecmp(setting, "SessionType", key) == 0)
        reading->leave |= strcasecmp(value, "default") != 0;
    else if (key == strlen("RemoteCommand") && strncasecmp(setting, "RemoteCommand", key) == 0 &&
             !reading->line.option_value)
        reading->line.option_value = value;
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

/* Whether a shell would run one program for these words, and nothing else. */
static bool is_simple_command(char *const *words)
{
    bool quoted = false;
    for (; *words; words++) {
        for (const char *byte = *words; *byte; byte++) {
            if (*byte == '\'')
                quoted = !quoted;
            else if (!quoted && *byte == '\\' && byte[1])
                byte++;
            else if (!quoted && strchr(";&|(`\"\n", *byte))
                return false;
        }
    }
    return true;
}

/* Copies the next word, as the remote shell will split them, without its quotes. */
static bool next_word(char *const **words, const char **rest, char word[PATH_MAX])
{
    while (!*(*rest += strspn(*rest, " \t"))) {
        if (!**words)
            return false;
        *rest = *(*words)++;
    }
    size_t length = 0;
    for (; **rest && !strchr(" \t", **rest); ++*rest)
        if (**rest != '\'' && length < PATH_MAX - 1)
            word[length++] = **rest;
    word[length] = '\0';
    return true;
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
    char word[PATH_MAX];
    const char *rest = "";
    if (!is_simple_command(words) || !next_word(&words, &rest, word))
        return false;
    if (text_is_one_of(text_basename(word), servers))
        return true;
    bool rsync = strcmp(text_basename(word), "rsync") == 0;
    bool scp = strcmp(text_basename(word), "scp") == 0;
    while (next_word(&words, &rest, word) && *word == '-')
        if (rsync ? strcmp(word, "--server") == 0
                  : scp && (strcmp(word, "-t") == 0 || strcmp(word, "-f") == 0))
            return true;
    return false;
}

struct ssh_line ssh_read_line(const struct argv *command)
{
    struct reading reading = {.line.rank = FACT_UNKNOWN};
    bool destined = false;
    bool options = true;
    size_t at = 1;
    /* Options may stand on either side of the destination. */
    while (at < command->count) {
        const char *word = command->words[at];
        if (options && strcmp(word, "--") == 0) {
            options = false;
            at++;
        } else if (options && word[0] == '-' && word[1]) {
            at += read_option(&reading, command->words + at);
            if (reading.line.option_value && !reading.line.option)
                reading.line.option = at - 1;
        } else if (!destined) {
            read_destination(&reading, word);
            destined = true;
            at++;
        } else {
            break;
        }
    }
    char *const *remote = command->words + at;
    if (at < command->count && (**remote || remote[1]) && !reading.leave && !is_transfer(remote))
        reading.line.command = at;
    if (at < command->count || reading.leave ||
        (reading.line.option && strcasecmp(reading.line.option_value, "none") == 0))
        reading.line.option = 0;
    return reading.line;
}
