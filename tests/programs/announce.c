/* announce MS: renames itself, which the kernel reports with the time, and stays that long. */
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    prctl(PR_SET_NAME, "rank-started");
    return argc != 2 || usleep(strtol(argv[1], NULL, 10) * 1000) < 0;
}
