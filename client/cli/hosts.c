/* rankenv hosts: expands a host list, a host file or the current allocation. */
#include <stdio.h>

#include "client/cli/options.h"
#include "client/cli/verbs.h"
#include "proto/hosts/hosts.h"
#include "proto/util/program.h"

struct request {
    struct hosts hosts;
    bool named; /* the hosts don't come from the allocation */
    bool slots;
    bool fold;
    bool json;
};

static int take_file(void *arg, const char *path, struct error *error)
{
    struct request *request = arg;
    request->named = true;
    return hosts_read_file(&request->hosts, path, error);
}

static int gather(struct request *request, char **args, struct error *error)
{
    const struct option_spec options[] = {
        {"--hostfile", "-f", "FILE", "read a host file; - is stdin", .take = take_file,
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
        .about = "Prints the hosts of an expression such as 'n[01-04],login', one a line and in\n"
                 "order. With none, prints those of the current Slurm, PBS, LSF, Grid Engine or\n"
                 "Cobalt allocation.",
        .options = options,
    };
    while (*(args = options_read(&command, args, NULL))) {
        request->named = true;
        const char *word = *args++;
        const char *hint = hints_file_hint(word);
        if (hosts_expand(&request->hosts, word, error) < 0)
            return error_set(error, "%s%s", error->text, hint);
        if (*hint)
            log_error("warning: '%s' is taken as a host's name%s", word, hint);
    }
    int found = request->named ? 1 : hosts_allocation(&request->hosts, NULL, error);
    if (found == 0)
        return error_set(error, "this is not inside a batch job; name the hosts, as in 'n[1-4]', "
                                "or give --hostfile");
    if (found > 0 && request->hosts.count == 0)
        return error_set(error, "the host list is empty");
    return found > 0 && request->slots ? hosts_merge(&request->hosts, error) : found;
}

static unsigned slots_of(const struct host *host)
{
    return host->slots ? host->slots : 1;
}

static void print_fold(const struct host *first, size_t count)
{
    struct buffer folded = {0};
    hosts_fold(&(struct hosts){.items = (struct host *)first, .count = count}, &folded);
    fputs(xbuffer_text(&folded), stdout);
    buffer_release(&folded);
}

/* A line for each run of hosts with the same slots. */
static void print_folded_slots(const struct hosts *hosts)
{
    for (size_t first = 0, end = 0; first < hosts->count; first = end) {
        unsigned slots = slots_of(&hosts->items[first]);
        while (end < hosts->count && slots_of(&hosts->items[end]) == slots)
            end++;
        print_fold(&hosts->items[first], end - first);
        printf(" %u\n", slots);
    }
}

/* Written as it goes, since a tree of a million hosts would be large. No name needs escaping. */
static void print_json(const struct hosts *hosts)
{
    fputs("{\n  \"folded\": \"", stdout);
    print_fold(hosts->items, hosts->count);
    fputs("\",\n  \"hosts\": [\n", stdout);
    for (size_t i = 0; i < hosts->count; i++)
        printf("    {\"name\": \"%s\", \"slots\": %u}%s\n", hosts->items[i].name,
               slots_of(&hosts->items[i]), i + 1 < hosts->count ? "," : "");
    puts("  ]\n}");
}

static void print(const struct request *request)
{
    const struct hosts *hosts = &request->hosts;
    if (request->json) {
        print_json(hosts);
    } else if (request->fold && request->slots) {
        print_folded_slots(hosts);
    } else if (request->fold) {
        print_fold(hosts->items, hosts->count);
        putchar('\n');
    } else {
        for (const struct host *host = hosts->items; host < hosts->items + hosts->count; host++)
            printf(request->slots ? "%s %u\n" : "%s\n", host->name, slots_of(host));
    }
}

int verb_hosts(char **args)
{
    struct request request = {0};
    struct error error;
    int status = gather(&request, args, &error) < 0 ? log_error("%s", error.text) : 0;
    if (status == 0)
        print(&request);
    hosts_release(&request.hosts);
    return status;
}
