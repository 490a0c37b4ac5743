/* Closing descriptors, also where the kernel has no close_range. */
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "proto/util/process.h"
#include "proto/util/text.h"

enum {
    CLOSE_RANGE = 436, /* on every architecture that we run on; old headers lack it */
    KEPT = 10,
    LAST_IN_A_ROW = 400,
    AFTER_A_GAP = 1000,
};

static bool disable_system_call(unsigned number)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT_OF(steps), steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

static bool closes_all_above_kept(void)
{
    int nothing = open("/dev/null", O_RDONLY);
    for (int fd = KEPT; fd <= LAST_IN_A_ROW; fd++)
        dup2(nothing, fd);
    if (dup2(nothing, AFTER_A_GAP) < 0)
        return false;
    process_close_from(KEPT + 1);
    for (int fd = KEPT; fd <= AFTER_A_GAP; fd++)
        if ((fcntl(fd, F_GETFD) >= 0) != (fd == KEPT))
            return false;
    return true;
}

/* It runs in a child, since a seccomp filter can't be removed. The status is the step that failed.
 */
static void each_fallback_closes_the_same_descriptors(void **state)
{
    pid_t child = fork();
    if (child == 0) {
        if (!closes_all_above_kept())
            _exit(1);
        if (!disable_system_call(CLOSE_RANGE) || !closes_all_above_kept())
            _exit(2);
        _exit(disable_system_call(SYS_getdents64) && closes_all_above_kept() ? 0 : 3);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_fallback_closes_the_same_descriptors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
