#include "proto/hosts/node_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/hosts/addresses.h"
#include "proto/hosts/hosts.h"
#include "proto/hosts/ssh_aliases.h"
#include "proto/util/capture.h"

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
