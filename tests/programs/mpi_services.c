/* services [abort]: uses what an MPI library gets from its launcher. Each rank prints
 * "RANK/SIZE app APP node RANKS-ON-ITS-NODE sum SUM-OF-RANKS port FOUND". */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static const char *find_port(int rank, int size)
{
    static char port[MPI_MAX_PORT_NAME] = "here";
    if (rank == size - 1)
        MPI_Publish_name("service", MPI_INFO_NULL, port);
    else
        port[0] = '\0';
    MPI_Barrier(MPI_COMM_WORLD);
    /* Open MPI lets a name be read once. */
    if (rank == 0)
        MPI_Lookup_name("service", MPI_INFO_NULL, port);
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, MPI_COMM_WORLD);
    return port;
}

int main(int argc, char **argv)
{
    int rank, size, neighbours, sum, known;
    int *app;
    MPI_Comm node;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && strcmp(argv[1], "abort") == 0 && rank == size - 1)
        MPI_Abort(MPI_COMM_WORLD, 7);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &app, &known);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("%d/%d app %d node %d sum %d port %s\n", rank, size, known ? *app : -1, neighbours, sum,
           find_port(rank, size));
    MPI_Finalize();
    return 0;
}
