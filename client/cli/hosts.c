/* rankenv hosts: prints the hosts of a host list, a host file or the current allocation. */
#include <stdio.h>

#include "client/cli/options.h"
#include "client/cli/verbs.h"
#include "proto/hosts/hosts.h"
#include "proto/util/program.h"

struct hosts_request {
    struct hosts hosts;
    bool named; /* the hosts don't come from the allocation */
    bool slots;
    bool fold;
    bool json;
};

static int add_host_file(void *arg, const char *path, struct error *error)
{
    struct hosts_request *request = arg;
    request->named = true;
    return hosts_read_file(&request->hosts, path, error);
}

static int add_expression(struct hosts_request *request, const char *word, struct error *error)
{
    const char *hint = options_file_hint(word);
    request->named = true;
    if (hosts_expand(&request->hosts, word, error) < 0)
        return error_set(error, "%s%s", error->text, hint);
    if (*hint)
        log_error("warning: '%s' is taken as a host's name%s", word, hint);
    return 0;
}

static int add_allocation(struct hosts_request *request, struct error *error)
{
    int found = hosts_allocation(&request->hosts, NULL, error);
    if (found == 0)
        return error_set(error, "this is not inside a batch job; name the hosts, as in 'n[1-4]', "
                                "or give --hostfile");
    return found < 0 ? -1 : 0;
}

static int read_hosts(struct hosts_request *request, char **args, struct error *error)
{
    const struct option_spec options[] = {
        {"--hostfile", "-f", "FILE", "read a host file; - is stdin", .take = add_host_file,
         .arg = request},
        {"--slots", NULL, NULL, "give each host once, with its number of slots",
         .flag = &request->slots},
        {"--fold", NULL, NULL, "compress the list, as n[1-4]", .flag = &request->fold},
        {"--json", NULL, NULL, "print JSON", .flag = &request->json},
        {0},
    };
    const struct command_spec command = {
        .verb = "hosts",
        .usage = "[OPTION]... [EXPRESSION]...",
        .about =
            "Prints the hosts of an expression such as 'n[01-04],login', one a line and in\n"
            "order. With none, prints those of the current Slurm, Flux, PBS, LSF, Grid Engine\n"
            "or Cobalt allocation.",
        .options = options,
    };
    args = options_read(&command, args, NULL);
    while (*args) {
        if (add_expression(request, *args, error) < 0)
            return -1;
        args = options_read(&command, args + 1, NULL);
    }
    if (!request->named && add_allocation(request, error) < 0)
        return -1;
    if (request->hosts.count == 0)
        return error_set(error, "the host list is empty");
    return request->slots ? hosts_merge(&request->hosts, error) : 0;
}

static unsigned slots_of(const struct host *host)
{
    return host->slots ? host->slots : 1;
}

static void print_folded(const struct host *first, size_t count)
{
    struct buffer folded = {0};
    hosts_fold(&(struct hosts){.items = (struct host *)first, .count = count}, &folded);
    fputs(xbuffer_text(&folded), stdout);
    buffer_release(&folded);
}

/* Prints a line for each run of hosts with the same number of slots. */
static void print_folded_slots(const struct hosts *hosts)
{
    size_t end = 0;
    while (end < hosts->count) {
        size_t first = end;
        unsigned slots = slots_of(&hosts->items[first]);
        while (end < hosts->count && slots_of(&hosts->items[end]) == slots)
            end++;
        print_folded(&hosts->items[first], end - first);
        printf(" %u\n", slots);
    }
}

/* This does without jansson, whose tree for a million hosts would be large. No valid host name
 * needs escaping. */
static void print_json(const struct hosts *hosts)
{
    fputs("{\n  \"folded\": \"", stdout);
    print_folded(hosts->items, hosts->count);
    fputs("\",\n  \"hosts\": [\n", stdout);
    for (size_t i = 0; i < hosts->count; i++)
        printf("    {\"name\": \"%s\", \"slots\": %u}%s\n", hosts->items[i].name,
               slots_of(&hosts->items[i]), i + 1 < hosts->count ? "," : "");
    puts("  ]\n}");
}

static void print_hosts(const struct hosts_request *request)
{
    const struct hosts *hosts = &request->hosts;
    if (request->json) {
        print_json(hosts);
    } else if (request->fold && request->slots) {
        print_folded_slots(hosts);
    } else if (request->fold) {
        print_folded(hosts->items, hosts->count);
        putchar('\n');
    } else if (request->slots) {
        for (size_t i = 0; i < hosts->count; i++)
            printf("%s %u\n", hosts->items[i].name, slots_of(&hosts->items[i]));
    } else {
        for (size_t i = 0; i < hosts->count; i++)
            puts(hosts->items[i].name);
    }
}

int verb_hosts(char **args)
{
    struct hosts_request request = {0};
    struct error error;
    int status = 0;
    if (read_hosts(&request, args, &error) < 0)
        status = log_error("%s", error.text);
    else
        print_hosts(&request);
    hosts_release(&request.hosts);
    return status;
}
