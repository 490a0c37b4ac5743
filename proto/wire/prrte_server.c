#include "proto/wire/prrte_server.h"

#include <ctype.h>
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/io.h"
#include "proto/util/text.h"

enum {
    MAX_FILE_LENGTH = 1024,
    /* Some versions of PRRTE have a folder for the user, and one in it for each DVM. */
    DEEPEST_FOLDER = 2,
};

struct search {
    void (*found)(void *arg, const struct prrte_server *server);
    void *arg;
};

uint32_t prrte_server_version(const char *text)
{
    uint32_t version = 0;
    text += strcspn(text, "0123456789");
    for (uint32_t unit = PRRTE_SERVER_MAJOR; unit > 0 && isdigit((unsigned char)*text);
         unit /= 1000) {
        char *end;
        unsigned long part = strtoul(text, &end, 10);
        if (part >= 1000)
            return 0;
        version += (uint32_t)part * unit;
        text = end + (*end == '.');
    }
    return version;
}

bool prrte_server_parse_uri(const char *uri, struct prrte_server *server)
{
    char name[PRRTE_SERVER_URI_SIZE];
    *server = (struct prrte_server){0};
    if (!text_copy(server->uri, sizeof server->uri, uri))
        return false;
    text_copy(name, sizeof name, uri);
    char *address = strchr(name, ';');
    if (!address || !text_after(address, ";tcp"))
        return false;
    *address = '\0';
    /* Only PRRTE numbers its jobs after an at sign, and its daemons are job 0. */
    char *job = strrchr(name, '@');
    int64_t rank = job ? text_number(text_after(job, "@0."), INT32_MAX) : -1;
    if (rank < 0)
        return false;
    job[strlen("@0")] = '\0';
    server->rank = (uint32_t)rank;
    return text_copy(server->dvm, sizeof server->dvm, name);
}

/* Its lines are the URI, PMIx's version, the pid, and more. A line counts once it has its end: the
 * server may be writing it. */
bool prrte_server_parse_file(const char *text, struct prrte_server *server)
{
    char copy[MAX_FILE_LENGTH];
    char *rest = copy;
    text_copy(copy, sizeof copy, text);
    const char *uri = strsep(&rest, "\n");
    const char *version = strsep(&rest, "\n");
    int64_t pid = text_number(strsep(&rest, "\n"), INT32_MAX);
    if (!rest || pid <= 0 || !prrte_server_parse_uri(uri, server))
        return false;
    server->version = prrte_server_version(version);
    server->process.pid = (pid_t)pid;
    return server->version > 0;
}

static bool is_ours(const char *path, mode_t type)
{
    struct stat status;
    return lstat(path, &status) == 0 && (status.st_mode & S_IFMT) == type &&
           status.st_uid == geteuid();
}

/* A server that was killed leaves its file behind, and its pid may be anyone's by now. */
static bool read_process(struct process *process)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", (int)process->pid);
    return is_ours(path, S_IFDIR) && process_read(process->pid, process) &&
           text_is_one_of(process->name, (const char *[]){"prte", "prted", "prterun", NULL});
}

static void read_file(const char *path, const struct search *search)
{
    struct buffer text = {.cap = MAX_FILE_LENGTH};
    struct prrte_server server;
    if (is_ours(path, S_IFREG) && io_read_file(path, &text) == 0 &&
        prrte_server_parse_file(buffer_text(&text), &server) && read_process(&server.process))
        search->found(search->arg, &server);
    buffer_release(&text);
}

/* Of a server's several files, the one named pmix.HOST.tool.PID. */
static bool is_rendezvous_name(const char *name)
{
    const char *pid = strrchr(name, '.');
    const char *tool = pid ? memrchr(name, '.', (size_t)(pid - name)) : NULL;
    return tool && text_after(name, "pmix.") && text_after(tool, ".tool.") &&
           text_number(pid + 1, INT32_MAX) > 0;
}

static bool is_session_name(const char *name)
{
    return text_after(name, "prte") || text_after(name, "prtrn.") || text_after(name, "ompi.") ||
           text_after(name, "dvm.");
}

static void walk(const char *folder, int depth, const struct search *search)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        char path[PATH_MAX];
        bool file = is_rendezvous_name(entry->d_name);
        if ((!file && !is_session_name(entry->d_name)) ||
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) >= (int)sizeof path)
            continue;
        if (file)
            read_file(path, search);
        else if (depth < DEEPEST_FOLDER && is_ours(path, S_IFDIR))
            walk(path, depth + 1, search);
    }
    closedir(listing);
}

void prrte_server_search(const char *folder,
                         void (*found)(void *arg, const struct prrte_server *server), void *arg)
{
    walk(folder, 0, &(struct search){found, arg});
}

bool prrte_server_is_persistent(const struct prrte_server *server)
{
    return text_after(server->dvm, "prte-") != NULL;
}

bool prrte_server_is_running(const struct prrte_server *server)
{
    struct process now;
    return process_read(server->process.pid, &now) &&
           now.start_ticks == server->process.start_ticks;
}
