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
#include "proto/util/capture.h"
#include "proto/util/table.h"
#include "proto/util/text.h"

/* No host name has a quote or an equals sign, so they can count as blanks. */
#define SEPARATORS " \t\r\n\"="

enum {
    MAX_FILES = 1024, /* ends an Include that leads back to itself */
    MAX_DEPTH = 16,   /* as in ssh */
};

struct search {
    const char *home;
    const char *names;
    struct buffer *aliases;
    char folder[PATH_MAX]; /* where a relative Include starts */
    struct table settled;  /* the aliases that have had a HostName, of which the first counts */
    struct arena arena;
    int files;
    int depth;
};

static void read_file(struct search *search, const char *path);

static char *next_word(char **rest)
{
    char *word = strtok_r(NULL, SEPARATORS, rest);
    return word && *word != '#' ? word : NULL;
}

static bool leads_here(const struct search *search, const char *alias, const char *host_name)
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

    /* An IPv6 address is no host expression. The list starts with the hostname, so never with it.
     */
    char word[sizeof target + 2];
    snprintf(word, sizeof word, " %s ", target);
    return strcasestr(search->names, word);
}

/* `patterns` is what followed "Host", and is cut up. */
static void take_host_name(struct search *search, char *patterns, const char *host_name)
{
    for (char *alias; (alias = next_word(&patterns));) {
        if (!hosts_name_is_valid(alias) || table_get(&search->settled, alias))
            continue;
        search->aliases->failed |= table_put(&search->settled, alias, alias) < 0;
        if (leads_here(search, alias, host_name))
            buffer_format(search->aliases, "%s ", alias);
    }
}

/* Not by glob(), which a static program can't have. So only the file's name may be a pattern. */
// NOLINTNEXTLINE(misc-no-recursion)
static void include_files(struct search *search, const char *pattern)
{
    struct buffer path = {0};
    if (search->home && text_after(pattern, "~/"))
        buffer_format(&path, "%s%s", search->home, pattern + 1);
    else if (*pattern == '/')
        buffer_add_text(&path, pattern);
    else
        buffer_format(&path, "%s/%s", search->folder, pattern);
    buffer_truncate(&path, (size_t)(text_basename(buffer_text(&path)) - buffer_text(&path)));

    size_t folder_length = path.size;
    struct dirent **entries = NULL;
    int count = scandir(buffer_text(&path), &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        buffer_truncate(&path, folder_length);
        if (fnmatch(text_basename(pattern), entries[i]->d_name, FNM_PERIOD) == 0 &&
            buffer_add_text(&path, entries[i]->d_name) == 0)
            read_file(search, path.data);
        free(entries[i]);
    }
    free(entries);
    search->aliases->failed |= path.failed;
    buffer_release(&path);
}

// NOLINTNEXTLINE(misc-no-recursion)
static void read_file(struct search *search, const char *path)
{
    if (search->depth == MAX_DEPTH || search->files++ >= MAX_FILES)
        return;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    search->depth++;
    char *patterns = NULL; /* of the Host block that we are in, until its HostName has come */
    char *line = NULL;
    size_t size = 0;
    while (getline(&line, &size, file) > 0) {
        char *rest;
        const char *keyword = strtok_r(line, SEPARATORS, &rest);
        if (!keyword)
            continue;
        if (strcasecmp(keyword, "Host") == 0) {
            patterns = arena_strdup(&search->arena, rest);
            search->aliases->failed |= !patterns;
        } else if (strcasecmp(keyword, "Match") == 0) {
            patterns = NULL;
        } else if (strcasecmp(keyword, "HostName") == 0) {
            const char *host_name = next_word(&rest);
            if (patterns && host_name)
                take_host_name(search, patterns, host_name);
            patterns = NULL;
        } else if (strcasecmp(keyword, "Include") == 0) {
            for (const char *pattern; (pattern = next_word(&rest));)
                include_files(search, pattern);
        }
    }
    search->depth--;
    free(line);
    fclose(file);
}

void ssh_aliases_find(const char *home, const char *names, struct buffer *aliases)
{
    struct search search = {.home = home, .names = names, .aliases = aliases};
    if (home) {
        snprintf(search.folder, sizeof search.folder, "%s/.ssh", home);
        include_files(&search, "config");
    }
    text_copy(search.folder, sizeof search.folder, "/etc/ssh");
    read_file(&search, "/etc/ssh/ssh_config");
    table_release(&search.settled);
    arena_release(&search.arena);
}

#define BLANKS " \t\r\n"

enum {
    MAX_SCONTROL_BYTES = 64 * 1024
};

/* Cuts `text` up. */
static void add_words(struct buffer *names, char *text)
{
    char *rest;
    for (char *word = strtok_r(text, BLANKS, &rest); word; word = strtok_r(NULL, BLANKS, &rest))
        buffer_format(names, "%s ", word);
}

static bool is_one_of(const struct addresses *addresses, const char *word)
{
    struct sockaddr_storage parsed;
    char address[ADDRESS_SIZE];
    return address_parse(word, 0, &parsed) && address_format((struct sockaddr *)&parsed, address) &&
           addresses_find(addresses, address) >= 0;
}

/* Not by getent, which gives only the first line that has an address. */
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
        if (rest && is_one_of(own, address))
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
    struct buffer said = {.cap = MAX_SCONTROL_BYTES};
    capture_output((char *[]){"scontrol", "show", "aliases", NULL}, SUBPROCESS_NO_TIMEOUT, &said);
    if (said.data)
        add_words(names, said.data);
    buffer_release(&said);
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
    ssh_aliases_find(getenv("HOME"), buffer_text(&names), &aliases);
    buffer_add_text(&names, buffer_text(&aliases));

    char *kept = NULL;
    if (!names.failed && !aliases.failed)
        kept = arena_strdup(arena, buffer_text(&names));
    buffer_release(&aliases);
    buffer_release(&names);
    return kept;
}
