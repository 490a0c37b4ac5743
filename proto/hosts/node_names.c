/* For ssh's aliases we read its configuration ourselves, because ssh -G answers for only one name
 * at a time and can't list them. */
#include "proto/hosts/node_names.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/hosts/addresses.h"
#include "proto/hosts/hosts.h"
#include "proto/util/subprocess.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

/* ssh's aliases */

/* No host name has a quote or an equals sign, so they can count as blanks. */
#define SSH_SEPARATORS " \t\r\n\"="

enum {
    MAX_SSH_FILES = 1024,   /* ends an Include that leads back to itself */
    MAX_INCLUDE_DEPTH = 16, /* as in ssh */
};

struct alias_search {
    const char *home;
    const char *names;
    struct buffer *aliases;
    char folder[PATH_MAX]; /* where a relative Include starts */
    struct table decided;  /* the aliases that have had a HostName; only the first counts */
    struct arena arena;
    int files_read;
    int depth;
};

static void read_ssh_config(struct alias_search *search, const char *path);

/* Returns NULL at the end of the line, or at a comment. */
static char *next_word(char **rest)
{
    char *word = strtok_r(NULL, SSH_SEPARATORS, rest);
    return word && *word != '#' ? word : NULL;
}

static bool alias_leads_here(const struct alias_search *search, const char *alias,
                             const char *host_name)
{
    char target[HOSTS_MAX_NAME_LENGTH + 1];
    const char *token = strstr(host_name, "%h");
    if (token)
        snprintf(target, sizeof target, "%.*s%s%s", (int)(token - host_name), host_name, alias,
                 token + 2);
    else
        text_copy(target, sizeof target, host_name);
    if (hosts_name_is_valid(target))
        return hosts_match_any(target, search->names);

    /* An IPv6 address is no host expression, so it is looked for as a word. A space always comes
     * before it, since the list starts with the hostname. */
    char word[sizeof target + 2];
    snprintf(word, sizeof word, " %s ", target);
    return strcasestr(search->names, word) != NULL;
}

/* `patterns` is what followed "Host", and is cut up. */
static void add_aliases_of_block(struct alias_search *search, char *patterns, const char *host_name)
{
    for (char *alias = next_word(&patterns); alias; alias = next_word(&patterns)) {
        if (!hosts_name_is_valid(alias) || table_get(&search->decided, alias))
            continue;
        if (table_put(&search->decided, alias, alias) < 0)
            search->aliases->failed = true;
        if (alias_leads_here(search, alias, host_name))
            buffer_format(search->aliases, "%s ", alias);
    }
}

/* A static program can't use glob(), so only the last part of the path may be a pattern. */
static void include_files(struct alias_search *search, const char *pattern)
{
    struct buffer path = {0};
    if (search->home && text_after(pattern, "~/"))
        buffer_format(&path, "%s%s", search->home, pattern + 1);
    else if (*pattern == '/')
        buffer_add_text(&path, pattern);
    else
        buffer_format(&path, "%s/%s", search->folder, pattern);
    size_t folder_length = (size_t)(text_basename(buffer_text(&path)) - buffer_text(&path));
    buffer_truncate(&path, folder_length);

    struct dirent **entries = NULL;
    int count = scandir(buffer_text(&path), &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        buffer_truncate(&path, folder_length);
        buffer_add_text(&path, entries[i]->d_name);
        if (!path.failed && fnmatch(text_basename(pattern), entries[i]->d_name, FNM_PERIOD) == 0)
            read_ssh_config(search, path.data);
        free(entries[i]);
    }
    free(entries);
    if (path.failed)
        search->aliases->failed = true;
    buffer_release(&path);
}

static void read_ssh_config(struct alias_search *search, const char *path)
{
    if (search->depth == MAX_INCLUDE_DEPTH || search->files_read == MAX_SSH_FILES)
        return;
    search->files_read++;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    search->depth++;
    char *patterns = NULL; /* of the Host block that we are in, until its HostName has come */
    char *line = NULL;
    size_t size = 0;
    while (getline(&line, &size, file) > 0) {
        char *rest;
        const char *keyword = strtok_r(line, SSH_SEPARATORS, &rest);
        if (!keyword)
            continue;
        if (strcasecmp(keyword, "Host") == 0) {
            patterns = arena_strdup(&search->arena, rest);
            if (!patterns)
                search->aliases->failed = true;
        } else if (strcasecmp(keyword, "Match") == 0) {
            patterns = NULL;
        } else if (strcasecmp(keyword, "HostName") == 0) {
            const char *host_name = next_word(&rest);
            if (patterns && host_name)
                add_aliases_of_block(search, patterns, host_name);
            patterns = NULL;
        } else if (strcasecmp(keyword, "Include") == 0) {
            for (const char *word = next_word(&rest); word; word = next_word(&rest))
                include_files(search, word);
        }
    }
    search->depth--;
    free(line);
    fclose(file);
}

void node_names_find_ssh_aliases(const char *home, const char *names, struct buffer *aliases)
{
    struct alias_search search = {.home = home, .names = names, .aliases = aliases};
    if (home) {
        snprintf(search.folder, sizeof search.folder, "%s/.ssh", home);
        include_files(&search, "config");
    }
    text_copy(search.folder, sizeof search.folder, "/etc/ssh");
    read_ssh_config(&search, "/etc/ssh/ssh_config");
    table_release(&search.decided);
    arena_release(&search.arena);
}

/* The other names */

#define BLANKS " \t\r\n"

enum {
    MAX_SCONTROL_BYTES = 64 * 1024
};

/* Appends each word with a space after it. `text` is cut up. */
static void add_words(struct buffer *names, char *text)
{
    char *rest;
    for (char *word = strtok_r(text, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest))
        buffer_format(names, "%s ", word);
}

static bool is_among_addresses(const struct addresses *addresses, const char *word)
{
    struct sockaddr_storage parsed;
    char address[ADDRESS_SIZE];
    if (!address_parse(word, 0, &parsed) || !address_format((struct sockaddr *)&parsed, address))
        return false;
    return addresses_find(addresses, address) >= 0;
}

/* getent won't do, because it gives only the first line that has an address. */
static void add_from_hosts_file(struct buffer *names, const struct addresses *own)
{
    FILE *file = fopen("/etc/hosts", "re");
    if (!file)
        return;
    char *line = NULL;
    size_t size = 0;
    while (getline(&line, &size, file) > 0) {
        *strchrnul(line, '#') = '\0';
        char *rest = line + strspn(line, BLANKS);
        const char *address = strsep(&rest, BLANKS);
        if (rest && is_among_addresses(own, address))
            add_words(names, rest);
    }
    free(line);
    fclose(file);
}

/* scontrol answers this from the configuration file. Without one it would search the network. */
static void add_from_slurm_conf(struct buffer *names)
{
    const char *path = getenv("SLURM_CONF");
    if (access(path ? path : "/etc/slurm/slurm.conf", R_OK) < 0)
        return;
    struct buffer output = {.cap = MAX_SCONTROL_BYTES};
    subprocess_tool_output((char *[]){"scontrol", "show", "aliases", NULL}, SUBPROCESS_NO_TIMEOUT,
                           &output);
    if (output.data)
        add_words(names, output.data);
    buffer_release(&output);
}

char *node_names_gather(const char *slurm_name, struct arena *arena)
{
    struct buffer names = {0};
    char hostname[HOSTS_MAX_NAME_LENGTH + 1] = "";
    gethostname(hostname, sizeof hostname - 1);
    add_words(&names, hostname);

    struct addresses own;
    addresses_of_node(&own);
    for (size_t i = 0; i < own.count; i++)
        buffer_format(&names, "%s ", own.items[i]);
    add_from_hosts_file(&names, &own);

    if (slurm_name)
        buffer_format(&names, "%s ", slurm_name);
    else
        add_from_slurm_conf(&names);

    struct buffer aliases = {0};
    node_names_find_ssh_aliases(getenv("HOME"), buffer_text(&names), &aliases);
    buffer_add_text(&names, buffer_text(&aliases));

    char *copy = NULL;
    if (!names.failed && !aliases.failed)
        copy = arena_strdup(arena, buffer_text(&names));
    buffer_release(&aliases);
    buffer_release(&names);
    return copy;
}
