/* How the PMIx transport recognises PRRTE's servers, and encrypts its blobs. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "client/rpc/dvm.h"
#include "daemon/net/pmix/dvm_blob.h"
#include "proto/util/text.h"

static void versions_are_read_as_one_number(void **state)
{
    assert_int_equal(prrte_server_version("5.0.8"), 5000008);
    assert_int_equal(prrte_server_version("v5.0.11"), 5000011);
    assert_int_equal(prrte_server_version("OpenPMIx 4.2.2rc2 (PMIx Standard: 4.2)"), 4002002);
    assert_int_equal(prrte_server_version("6"), 6000000);
    assert_int_equal(prrte_server_version("99999999999999999999.1"), 0);
    assert_int_equal(prrte_server_version(""), 0);
}

static void only_prrtes_uris_are_read(void **state)
{
    static const char *const others[] = {"429654016.1;tcp4://127.0.0.1:49129",     /* Open MPI 4 */
                                         "pmix-server.4242;tcp4://127.0.0.1:4000", /* slurmstepd */
                                         "prte-n1-7@1.0;tcp4://127.0.0.1:4000",
                                         "prte-n1-7@0.;tcp4://127.0.0.1:4000",
                                         "prte-n1-7@0.-1;tcp4://127.0.0.1:4000",
                                         "prte-n1-7@0.0;file:/etc/passwd",
                                         "prte-n1-7@0.0",
                                         ""};
    struct prrte_server server;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(prrte_server_parse_uri(others[i], &server));
    assert_true(prrte_server_parse_uri("prterun-n1.site.org-7@0.12;tcp6://[::1]:4000", &server));
    assert_string_equal(server.dvm, "prterun-n1.site.org-7@0");
    assert_int_equal(server.rank, 12);
    assert_false(prrte_server_is_persistent(&server));
}

static void a_file_counts_once_its_pid_is_whole(void **state)
{
    static const char whole[] = "prte-n1-212@0.0;tcp4://127.0.0.1:43359\n5.0.8\n212\n";
    struct prrte_server server;
    for (size_t size = 0; size < strlen(whole); size++) {
        char part[sizeof whole] = {0};
        memcpy(part, whole, size);
        assert_false(prrte_server_parse_file(part, &server));
    }
    assert_true(prrte_server_parse_file(whole, &server));
    assert_int_equal(server.process.pid, 212);
    assert_int_equal(server.version, 5000008);
    assert_true(prrte_server_is_persistent(&server));
}

/* Whether auto takes PMIx when this process, under `name`, has left a file in `session`. */
static bool takes_pmix(const char *name, const char *session, const char *dvm, const char *setting)
{
    char folder[] = "/tmp/rendezvous-XXXXXX";
    char inner[64];
    char path[128];
    assert_non_null(mkdtemp(folder));
    snprintf(inner, sizeof inner, "%s/%s", folder, session);
    snprintf(path, sizeof path, "%s/pmix.n1.tool.%d", inner, (int)getpid());
    assert_int_equal(mkdir(inner, 0700), 0);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fprintf(file, "%s.0;tcp4://127.0.0.1:1\n5.0.8\n%d\n", dvm, (int)getpid());
    fclose(file);
    prctl(PR_SET_NAME, name);

    struct env *env = env_create((char *[]){(char *)setting, NULL});
    env_set(env, "TMPDIR", folder);
    Wire__Transport transport = dvm_transport(WIRE__TRANSPORT__TRANSPORT_AUTO, env);
    assert_int_equal(dvm_transport(WIRE__TRANSPORT__TRANSPORT_TCP, env),
                     WIRE__TRANSPORT__TRANSPORT_TCP);
    env_destroy(env);
    assert_int_equal(unlink(path) | rmdir(inner) | rmdir(folder), 0);
    return transport == WIRE__TRANSPORT__TRANSPORT_PMIX;
}

static void auto_takes_pmix_only_under_a_running_dvm(void **state)
{
    assert_true(takes_pmix("prte", "prte.7", "prte-n1-7@0", NULL));
    assert_true(takes_pmix("prted", "prted.9", "prte-n1-7@0", "RANKENV_AUTH=key"));
    assert_false(takes_pmix("prterun", "prtrn.7", "prterun-n1-7@0", NULL));
    assert_false(takes_pmix("bash", "prte.7", "prte-n1-7@0", NULL));
    assert_false(takes_pmix("prte", "elsewhere", "prte-n1-7@0", NULL));
    assert_false(takes_pmix("prte", "prte.7", "prte-n1-7@0", "RANKENV_AUTH=munge"));
    assert_false(takes_pmix("prte", "prte.7", "prte-n1-7@0", "RANKENV_DAEMON=site"));
}

static void only_the_same_bytes_and_key_decrypt_a_blob(void **state)
{
    static const char secret[] = "TOKEN=confidential";
    struct key key, other;
    struct buffer encrypted = {0}, again = {0}, plain = {0};
    assert_int_equal(dvm_blob_encrypt(secret, sizeof secret, &key, &encrypted), 0);
    assert_int_equal(dvm_blob_encrypt(secret, sizeof secret, &other, &again), 0);
    assert_memory_not_equal(encrypted.data, again.data, sizeof secret);
    assert_null(memmem(encrypted.data, encrypted.size, "TOKEN", 5));

    uint8_t *bytes = (uint8_t *)encrypted.data;
    assert_int_equal(dvm_blob_decrypt(bytes, encrypted.size, &other, &plain), -1);
    for (size_t i = 0; i < encrypted.size; i++) {
        assert_int_equal(dvm_blob_decrypt(bytes, i, &key, &plain), -1);
        bytes[i] ^= 1;
        assert_int_equal(dvm_blob_decrypt(bytes, encrypted.size, &key, &plain), -1);
        bytes[i] ^= 1;
    }
    assert_int_equal(dvm_blob_decrypt(bytes, encrypted.size, &key, &plain), 0);
    assert_int_equal(plain.size, sizeof secret);
    assert_memory_equal(plain.data, secret, sizeof secret);
    buffer_release(&encrypted);
    buffer_release(&again);
    buffer_release(&plain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(versions_are_read_as_one_number),
        cmocka_unit_test(only_prrtes_uris_are_read),
        cmocka_unit_test(a_file_counts_once_its_pid_is_whole),
        cmocka_unit_test(auto_takes_pmix_only_under_a_running_dvm),
        cmocka_unit_test(only_the_same_bytes_and_key_decrypt_a_blob),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
