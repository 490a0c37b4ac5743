/* allreduce [FILE]: sums rank + 1 + $ADDEND over all ranks. Rank 0 writes "size N sum S" to FILE,
 * or prints it. Ranks that run as singletons by mistake give size 1. */
#include <err.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *addend = getenv("ADDEND");
    long mine = rank + 1 + (addend ? strtol(addend, NULL, 10) : 0), sum = 0;
    MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        if (argc > 1 && !freopen(argv[1], "w", stdout))
            err(1, "%s", argv[1]);
        printf("size %d sum %ld\n", size, sum);
        fflush(stdout);
    }
    MPI_Finalize();
    return 0;
}
