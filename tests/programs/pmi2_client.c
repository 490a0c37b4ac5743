/* Uses Slurm's libpmi2, and prints one line of what it has learnt. With "abort", rank 1 aborts.
 * With "spawn" it only spawns two ranks, which print the variable A and their argument. */
#include <slurm/pmi2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(int result, const char *what)
{
    if (result == PMI2_SUCCESS)
        return;
    fprintf(stderr, "%s: %d\n", what, result);
    exit(1);
}

int main(int argc, char **argv)
{
    int spawned;
    int size;
    int rank;
    int app;
    int found;
    char job[256];
    char key[32];
    char own[32];
    char values[5][PMI2_MAX_VALLEN] = {""};
    check(PMI2_Init(&spawned, &size, &rank, &app), "init");
    if (spawned || (argc > 1 && strcmp(argv[1], "spawn") == 0)) {
        if (spawned)
            printf("spawned %s with %s\n", getenv("A"), argv[1]);
        else
            check(PMI2_Job_Spawn(1, (const char *[]){argv[0]}, (int[]){1},
                                 (const char **[]){(const char *[]){"a;b"}}, (int[]){2}, NULL, NULL,
                                 0, NULL, job, sizeof job, (int[2]){0}),
                  "spawn");
        return PMI2_Finalize();
    }
    if (argc > 1 && rank == 1)
        PMI2_Abort(1, "on purpose");
    check(PMI2_Job_GetId(job, sizeof job), "id");
    snprintf(key, sizeof key, "key%d", rank);
    snprintf(own, sizeof own, "a;b=%d", rank);
    check(PMI2_KVS_Put(key, own), "put");
    if (rank == 0)
        check(PMI2_Nameserv_publish("ocean", NULL, "port"), "publish");
    check(PMI2_KVS_Fence(), "fence");
    snprintf(key, sizeof key, "key%d", (rank + 1) % size);
    check(PMI2_KVS_Get(job, PMI2_ID_NULL, key, values[0], sizeof values[0], &found), "get");
    check(PMI2_Nameserv_lookup("ocean", NULL, values[1], sizeof values[1]), "lookup");
    check(PMI2_Info_GetJobAttr("PMI_process_mapping", values[2], sizeof values[2], &found), "job");

    snprintf(own, sizeof own, "%d", rank);
    const char *local_rank = getenv("MPI_LOCALRANKID");
    if (local_rank && strcmp(local_rank, "0") == 0)
        check(PMI2_Info_PutNodeAttr("first", own), "node put");
    check(PMI2_Info_GetNodeAttr("first", values[3], sizeof values[3], &found, 1), "node get");
    char right[32];
    check(PMIX_Ring(own, &found, &size, values[4], right, sizeof right), "ring");
    printf("%d/%d app %d next %s %s %s first %s ring %s %s\n", rank, size, app, values[0],
           values[1], values[2], values[3], values[4], right);
    return PMI2_Finalize();
}
