/* spawn COMMAND...: starts two more processes with MPI_Comm_spawn, twice. Each process, spawned or
 * not, finishes with MPI and then becomes COMMAND. */
#include <err.h>
#include <mpi.h>
#include <unistd.h>

static void spawn_two(char **argv)
{
    MPI_Comm children;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "bind_to", "none");
    MPI_Comm_spawn(argv[0], argv + 1, 2, info, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
    MPI_Comm_disconnect(&children);
}

int main(int argc, char **argv)
{
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        spawn_two(argv);
        spawn_two(argv);
    } else {
        MPI_Comm_disconnect(&parent);
    }
    MPI_Finalize();
    execvp(argv[1], argv + 1);
    err(1, "%s", argv[1]);
}
