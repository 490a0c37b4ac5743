/* Stands in for libFuzzer: gives a fuzz target each file of a folder, once. */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/fuzz/fuzz.h"

static void replay(int folder, const char *name)
{
    struct stat status;
    int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        err(1, "%s", name);
    /* Of the exact size, so that ASan sees a read past the end. */
    uint8_t *data = malloc(status.st_size ? status.st_size : 1);
    if (!data || read(fd, data, status.st_size) != status.st_size)
        err(1, "%s", name);
    close(fd);
    fprintf(stderr, "%s\n", name);
    LLVMFuzzerTestOneInput(data, status.st_size);
    free(data);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "name the folder of the corpus");
    DIR *folder = opendir(argv[1]);
    if (!folder)
        err(1, "%s", argv[1]);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        replay(dirfd(folder), entry->d_name);
        count++;
    }
    closedir(folder);
    if (count == 0)
        errx(1, "%s is empty", argv[1]);
    return 0;
}
