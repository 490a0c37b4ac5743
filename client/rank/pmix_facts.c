/* rankenv-facts: prints a rank's size, local rank, local size and app, a line each, as its PMIx
 * server tells them. A line is empty where it doesn't. It is a program of its own so that
 * rankenv-exec can stay static, and is only for PRRTE, which lets the rank connect again after. */
#include <pmix.h>
#include <stdio.h>
#include <unistd.h>

enum {
    PATIENCE_SECONDS = 60
};

static void print(const pmix_proc_t *proc, const char *key)
{
    pmix_value_t *value = NULL;
    if (PMIx_Get(proc, key, NULL, 0, &value) == PMIX_SUCCESS) {
        if (value->type == PMIX_UINT16)
            printf("%u", value->data.uint16);
        else if (value->type == PMIX_UINT32)
            printf("%u", value->data.uint32);
        PMIX_VALUE_RELEASE(value);
    }
    putchar('\n');
}

int main(void)
{
    pmix_proc_t rank;
    alarm(PATIENCE_SECONDS);
    if (PMIx_Init(&rank, NULL, 0) != PMIX_SUCCESS)
        _exit(1);
    pmix_proc_t job = rank;
    job.rank = PMIX_RANK_WILDCARD;
    print(&job, PMIX_JOB_SIZE);
    print(&rank, PMIX_LOCAL_RANK);
    print(&job, PMIX_LOCAL_SIZE);
    print(&rank, PMIX_APPNUM);
    fflush(stdout);
    /* PRRTE ends the job if a client leaves without this. */
    _exit(PMIx_Finalize(NULL, 0) != PMIX_SUCCESS);
}
