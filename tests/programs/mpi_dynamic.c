/* Uses the dynamic half of MPI. The first argument says which part:
 *
 *   spawn PROGRAMS [KEY=VALUE]...  spawns 2 ranks of each of so many programs, with these info keys
 *   nest DEPTH                     spawns one rank, which does the same
 *   fail                           spawns a rank that exits with 9
 *   other PROGRAM                  spawns that, and waits for it
 *   server, client                 meet by a published name
 *   session                        sums over the even ranks, and then over all
 *   shrink RANK                    goes on after that rank has been killed
 *
 * Each line that it prints ends with the value of the variable A. */
#include <mpi.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

enum {
    MAX_PROGRAMS = 2
};

static char self[4096];
static int rank;
static int size;

static void __attribute__((format(printf, 1, 2))) say(const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    printf("%s A=%s\n", text, getenv("A") ? getenv("A") : "");
    fflush(stdout);
}

static int attribute(int key)
{
    int *value;
    int found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, key, &value, &found);
    return found ? *value : -1;
}

/* Returns how many processes answer on both sides, and disconnects. */
static int count_all(MPI_Comm inter, int is_high)
{
    MPI_Comm all;
    int count;
    MPI_Intercomm_merge(inter, is_high, &all);
    MPI_Allreduce(&(int){1}, &count, 1, MPI_INT, MPI_SUM, all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&inter);
    return count;
}

static void spawn(int programs, char **settings)
{
    MPI_Info info;
    MPI_Comm children;
    MPI_Info_create(&info);
    for (; *settings; settings++) {
        const char *key = strsep(settings, "=");
        MPI_Info_set(info, key, *settings);
    }
    char *args[] = {"child", "two words", NULL};
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (MPI_Comm_spawn_multiple(programs, (char *[MAX_PROGRAMS]){self, self},
                                (char **[MAX_PROGRAMS]){args, args}, (int[MAX_PROGRAMS]){2, 2},
                                (MPI_Info[MAX_PROGRAMS]){info, info}, 0, MPI_COMM_WORLD, &children,
                                MPI_ERRCODES_IGNORE) != MPI_SUCCESS)
        say("parent %d can't spawn", rank);
    else
        say("parent %d of %d in %d, all %d", rank, size, attribute(MPI_UNIVERSE_SIZE),
            count_all(children, 0));
    MPI_Info_free(&info);
}

static void be_child(MPI_Comm parent, const char *word)
{
    char host[256];
    char folder[4096];
    gethostname(host, sizeof host);
    say("child %d of %d app %d on %s in %s, %s, all %d", rank, size, attribute(MPI_APPNUM), host,
        getcwd(folder, sizeof folder), word, count_all(parent, 1));
}

static void nest(MPI_Comm parent, int depth)
{
    char next[16];
    MPI_Comm child;
    snprintf(next, sizeof next, "%d", depth - 1);
    if (depth > 0) {
        MPI_Comm_spawn(self, (char *[]){"nest", next, NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                       &child, MPI_ERRCODES_IGNORE);
        count_all(child, 0);
    }
    say("depth %d all %d", depth, parent == MPI_COMM_NULL ? 0 : count_all(parent, 1));
}

static void fail(MPI_Comm parent)
{
    MPI_Comm child;
    if (parent != MPI_COMM_NULL) {
        MPI_Barrier(parent);
        exit(9);
    }
    MPI_Comm_spawn(self, (char *[]){"fail", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &child,
                   MPI_ERRCODES_IGNORE);
    MPI_Barrier(child);
    pause();
}

static void serve(void)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm client;
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("ocean", MPI_INFO_NULL, port);
        say("published");
    }
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &client);
    say("server %d all %d", rank, count_all(client, 0));
}

static void connect_to_server(void)
{
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm server;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (MPI_Lookup_name("ocean", MPI_INFO_NULL, port) != MPI_SUCCESS) {
        say("client %d finds no server", rank);
        return;
    }
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server);
    say("client %d all %d", rank, count_all(server, 1));
}

/* Open MPI 5 has sessions, but calls itself MPI 3.1. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static void sum_group(MPI_Group group, const char *name)
{
    MPI_Comm comm;
    int own;
    int sum;
    MPI_Group_rank(group, &own);
    if (own == MPI_UNDEFINED)
        return;
    MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Allreduce(&(int){own + 1}, &sum, 1, MPI_INT, MPI_SUM, comm);
    say("%s %d sum %d", name, own, sum);
    MPI_Comm_free(&comm);
}

static int run_session(void)
{
    MPI_Session session;
    MPI_Group world;
    MPI_Group even;
    int count;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
    MPI_Group_size(world, &size);
    MPI_Group_range_incl(world, 1, (int[][3]){{0, size - 1, 2}}, &even);
    sum_group(even, "even");
    sum_group(world, "world");
    MPI_Group_free(&even);
    MPI_Group_free(&world);
    return MPI_Session_finalize(&session);
}
#else
static int run_session(void)
{
    return 2;
}
#endif

static void shrink(int victim)
{
#if OMPI_MAJOR_VERSION >= 5
    MPI_Comm survivors;
    int sum;
    /* Open MPI's TCP layer may write to the dead rank's socket, and doesn't block this signal. */
    signal(SIGPIPE, SIG_IGN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == victim)
        raise(SIGKILL);
    while (MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS)
        continue;
    MPIX_Comm_revoke(MPI_COMM_WORLD);
    MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, survivors);
    say("survivor %d sum %d", rank, sum);
    MPI_Comm_free(&survivors);
#endif
}

int main(int argc, char **argv)
{
    MPI_Comm parent;
    if (argc < 2 || readlink("/proc/self/exe", self, sizeof self - 1) < 0)
        return 2;
    if (strcmp(argv[1], "session") == 0)
        return run_session();
    int number = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_get_parent(&parent);
    if (strcmp(argv[1], "spawn") == 0)
        spawn(number, argv + 3);
    else if (strcmp(argv[1], "child") == 0)
        be_child(parent, argv[2]);
    else if (strcmp(argv[1], "nest") == 0)
        nest(parent, number);
    else if (strcmp(argv[1], "fail") == 0)
        fail(parent);
    else if (strcmp(argv[1], "other") == 0)
        MPI_Comm_spawn(argv[2], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &parent,
                       MPI_ERRCODES_IGNORE);
    else if (strcmp(argv[1], "server") == 0)
        serve();
    else if (strcmp(argv[1], "client") == 0)
        connect_to_server();
    else
        shrink(number);
    return MPI_Finalize();
}
