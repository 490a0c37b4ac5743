/* The folders searched are shared ones such as /tmp, so a file, a subfolder or a process counts
 * only if this user owns it, and no symbolic link is followed. */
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
    MAX_FOLDER_DEPTH = 2,
    VERSION_PART_LIMIT = 1000,
};

struct search {
    void (*found)(void *arg, const struct prrte_server *server);
    void *arg;
};

uint32_t prrte_server_version(const char *text)
{
    uint32_t version = 0;
    text += strcspn(text, "0123456789");
    for (uint32_t unit = PRRTE_SERVER_MAJOR; unit > 0; unit /= VERSION_PART_LIMIT) {
        if (!isdigit((unsigned char)*text))
            break;
        char *end;
        unsigned long part = strtoul(text, &end, 10);
        if (part >= VERSION_PART_LIMIT)
            return 0;
        version += (uint32_t)part * unit;
        text = *end == '.' ? end + 1 : end;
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
    if (!job)
        return false;
    int64_t rank = text_number(text_after(job, "@0."), INT32_MAX);
    if (rank < 0)
        return false;
    job[strlen("@0")] = '\0';
    server->rank = (uint32_t)rank;
    return text_copy(server->dvm, sizeof server->dvm, name);
}

/* The file's lines are the URI, PMIx's version, the pid, and more. The server may still be writing
 * it, so a line counts only once it has its newline. */
bool prrte_server_parse_file(const char *text, struct prrte_server *server)
{
    char copy[MAX_FILE_LENGTH];
    char *rest = copy;
    text_copy(copy, sizeof copy, text);
    const char *uri = strsep(&rest, "\n");
    const char *version = strsep(&rest, "\n");
    int64_t pid = text_number(strsep(&rest, "\n"), INT32_MAX);
    if (!rest || pid <= 0)
        return false;
    if (!prrte_server_parse_uri(uri, server))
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
static bool read_prrte_process(struct process *process)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", (int)process->pid);
    if (!is_ours(path, S_IFDIR))
        return false;
    if (!process_read(process->pid, process))
        return false;
    return text_is_one_of(process->name,
                          (const char *[]){"prte", "prted", "ompi-prted", "prterun", NULL});
}

/* Returns whether the file is that of a running server of this user. */
static bool read_rendezvous_file(const char *path, struct prrte_server *server)
{
    if (!is_ours(path, S_IFREG))
        return false;
    struct buffer text = {.cap = MAX_FILE_LENGTH};
    bool parsed = false;
    if (io_read_file(path, &text) == 0)
        parsed = prrte_server_parse_file(buffer_text(&text), server);
    buffer_release(&text);
    return parsed && read_prrte_process(&server->process);
}

/* A server leaves several files. Only pmix.HOST.tool.PID is read, so that it is found once. */
static bool is_rendezvous_name(const char *name)
{
    const char *pid = strrchr(name, '.');
    if (!pid || !text_after(name, "pmix."))
        return false;
    const char *tool = memrchr(name, '.', (size_t)(pid - name));
    return tool && text_after(tool, ".tool.") && text_number(pid + 1, INT32_MAX) > 0;
}

static bool is_session_name(const char *name)
{
    return text_after(name, "prte") || text_after(name, "prtrn.") || text_after(name, "ompi.") ||
           text_after(name, "dvm.");
}

static void search_folder(const char *folder, int depth, const struct search *search)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *entry = readdir(listing); entry; entry = readdir(listing)) {
        bool is_file = is_rendezvous_name(entry->d_name);
        if (!is_file && !is_session_name(entry->d_name))
            continue;
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) >= (int)sizeof path)
            continue;
        if (is_file) {
            struct prrte_server server;
            if (read_rendezvous_file(path, &server))
                search->found(search->arg, &server);
        } else if (depth < MAX_FOLDER_DEPTH && is_ours(path, S_IFDIR)) {
            search_folder(path, depth + 1, search);
        }
    }
    closedir(listing);
}

void prrte_server_search(const char *folder,
                         void (*found)(void *arg, const struct prrte_server *server), void *arg)
{
    search_folder(folder, 0, &(struct search){found, arg});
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
