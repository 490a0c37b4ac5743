/* libpmix has no way to be given a connection. It accepts them on a port of its own, which we tell
 * to nobody. So to hand one over we connect to that port, and when libpmix calls accept, the
 * stand-in of pmix_gate.c gives it the client's connection. */
#include "daemon/step/pmix/pmix_library.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/step/base/loop.h"
#include "daemon/step/base/topology.h"
#include "daemon/step/pmix/pmix_info.h"
#include "daemon/step/pmix/pmix_sockets.h"
#include "proto/util/argv.h"
#include "proto/util/bundle.h"
#include "proto/util/program.h"
#include "proto/util/text.h"
#include "proto/wire/local.h"

#define SONAME "libpmix.so.2"

enum {
    /* OpenPMIx 4.2.0 is libpmix.so.2.6.0. Clients of older ones get the system's as their server.
     */
    MIN_LIBRARY_MINOR = 6
};

static struct sockaddr_in library_port;
static struct {
    pthread_mutex_t lock;
    struct buffer connections; /* of int */
} adopted = {.lock = PTHREAD_MUTEX_INITIALIZER};

const char *pmix_library_built_version(void)
{
    static char version[48];
    if (!*version)
        snprintf(version, sizeof version, "%ld.%ld.%ld", (long)PMIX_VERSION_MAJOR,
                 (long)PMIX_VERSION_MINOR, (long)PMIX_VERSION_RELEASE);
    return version;
}

/* In a container the same path may lead to another file than it does here. */
static bool is_same_file_here(pid_t pid, const char *path)
{
    struct stat ours;
    struct stat theirs;
    char *their_path = xasprintf("/proc/%d/root%s", (int)pid, path);
    bool is_same = stat(path, &ours) == 0 && stat(their_path, &theirs) == 0 &&
                   ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
    free(their_path);
    return is_same;
}

/* Returns NULL unless the process has loaded a libpmix that we can load too. */
static void *open_library_of(pid_t pid)
{
    char name[32];
    snprintf(name, sizeof name, "/proc/%d/maps", (int)pid);
    FILE *maps = fopen(name, "re");
    if (!maps)
        return NULL;
    void *library = NULL;
    char *line = NULL;
    size_t size = 0;
    while (getline(&line, &size, maps) > 0) {
        line[strcspn(line, "\n")] = '\0';
        const char *path = strchr(line, '/');
        const char *version = path ? text_after(text_basename(path), SONAME ".") : NULL;
        if (!version)
            continue;
        if (strtol(version, NULL, 10) >= MIN_LIBRARY_MINOR && is_same_file_here(pid, path))
            library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
        break;
    }
    free(line);
    fclose(maps);
    return library;
}

static int load_library(const struct pmix_library_start *start, struct error *error)
{
    void *library =
        open_library_of(pmix_sockets_find_client(start->client_inode, start->likely_client));
    if (!library) {
        bundle_locate_pmix();
        library = dlopen(SONAME, RTLD_NOW | RTLD_GLOBAL);
    }
    if (!library)
        return error_set(error, "can't load the PMIx library: %s", dlerror());
#define LOAD_FUNCTION(name)                                                                        \
    *(void **)&libpmix.name = dlsym(library, "PMIx_" #name);                                       \
    missing = libpmix.name ? missing : #name;
    const char *missing = NULL;
    PMIX_LIBRARY_FUNCTIONS(LOAD_FUNCTION)
    if (missing)
        return error_set(error, "the PMIx library has no PMIx_%s; 4.2 or later is needed", missing);
    return 0;
}

/* What another launcher's server left in the environment would make ours try to join it. */
static void reset_variables(bool serves_tools)
{
    /* unsetenv changes the list that is being walked, so the names are collected first. */
    struct argv names = {0};
    for (char **entry = environ; entry && *entry; entry++)
        if (text_after(*entry, "PMIX_"))
            argv_addf(&names, "%.*s", (int)strcspn(*entry, "="), *entry);
    for (size_t i = 0; i < names.count; i++)
        unsetenv(names.words[i]);
    argv_release(&names);
    /* Every version of the client has these two, and they need no files or other daemons. */
    setenv("PMIX_MCA_gds", "hash", 1);
    /* A tool isn't told what the server offers, and takes MUNGE if it can. */
    if (!serves_tools)
        setenv("PMIX_MCA_psec", "native", 1);
}

/* libpmix tells its port only in the variables that it would give to a client. */
static pmix_status_t find_library_port(void)
{
    char **variables = NULL;
    pmix_status_t status =
        libpmix.server_setup_fork(&(pmix_proc_t){.nspace = INSPECTION_SERVER_NAME}, &variables);
    for (char **variable = variables; variable && *variable; variable++) {
        if (text_after(*variable, "PMIX_SERVER_URI") && strchr(*variable, ':'))
            library_port.sin_port = htons((uint16_t)strtoul(strrchr(*variable, ':') + 1, NULL, 10));
        free(*variable);
    }
    free(variables);
    library_port.sin_family = AF_INET;
    library_port.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return library_port.sin_port ? status : PMIX_ERR_UNREACH;
}

int pmix_library_start(const struct pmix_library_start *start, struct error *error)
{
    reset_variables(start->serves_tools);
    if (load_library(start, error) < 0)
        return -1;

    /* libpmix may keep pointers into these. */
    static struct buffer options;
    static pmix_topology_t topology = {.source = "hwloc"};
    /* It copies as many slots as its own version has, and later versions have more. */
    static struct {
        pmix_server_module_t module;
        void *later_slots[32];
    } padded;
    char host[HOST_SIZE];
    local_host(host);
    padded.module = *start->module;
    pmix_info_add_string(&options, PMIX_SERVER_NSPACE, INSPECTION_SERVER_NAME);
    pmix_info_add(&options, PMIX_SERVER_RANK, &start->number, PMIX_PROC_RANK);
    pmix_info_add_string(&options, PMIX_SERVER_TMPDIR, start->folder);
    pmix_info_add_string(&options, PMIX_SYSTEM_TMPDIR, start->folder);
    pmix_info_add_string(&options, PMIX_HOSTNAME, host);
    pmix_info_add(&options, PMIX_SERVER_TOOL_SUPPORT, &start->serves_tools, PMIX_BOOL);
    topology.topology = topology_get();
    if (topology.topology) {
        /* Ranks then read our topology, and don't each spend 20 ms on finding it out. */
        if (!start->serves_tools)
            pmix_info_add(&options, PMIX_SERVER_SHARE_TOPOLOGY, &(bool){true}, PMIX_BOOL);
        pmix_info_add_empty(&options, PMIX_TOPOLOGY2)->value =
            (pmix_value_t){.type = PMIX_TOPO, .data.topo = &topology};
    }
    loop_enable_posts();
    pmix_data_array_t list = pmix_info_array(&options);
    pmix_status_t status = libpmix.server_init(&padded.module, list.array, list.size);
    if (status == PMIX_SUCCESS)
        status = find_library_port();
    if (status != PMIX_SUCCESS)
        return error_set(error, "the PMIx server failed (%s); its library is %s",
                         libpmix.Error_string(status), libpmix.Get_version());
    return 0;
}

void pmix_library_adopt(int connection)
{
    int signal_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (signal_fd < 0) {
        close(connection);
        return;
    }
    pthread_mutex_lock(&adopted.lock);
    check_oom_status(buffer_append(&adopted.connections, &connection, sizeof connection));
    pthread_mutex_unlock(&adopted.lock);
    /* If libpmix has stopped listening, the client's own timeout tells the user. */
    (void)connect(signal_fd, (struct sockaddr *)&library_port, sizeof library_port);
    close(signal_fd);
}

int pmix_library_accept(int listener)
{
    int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (connection < 0)
        return -1;
    close(connection);
    connection = -1;
    pthread_mutex_lock(&adopted.lock);
    if (adopted.connections.size) {
        memcpy(&connection, adopted.connections.data, sizeof connection);
        buffer_consume(&adopted.connections, sizeof connection);
    }
    pthread_mutex_unlock(&adopted.lock);
    /* libpmix takes EAGAIN for a connection that has gone again, and listens on. */
    errno = EAGAIN;
    return connection;
}
