/* hello [NAME...]: each rank prints who it is, and those of the named variables that it has. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    printf("rank %d of %d:", rank, size);
    for (char **name = argv + 1; *name; name++) {
        const char *value = getenv(*name);
        if (value)
            printf(" %s=%s", *name, value);
    }
    printf("\n");
    MPI_Finalize();
    return 0;
}
