/* What looks like a secret, beside its innocent look-alikes. */
#include "tests/unit/map_testing.h"

#include "proto/map/secrets.h"

static void assert_names(const char *words, bool expected)
{
    char *copy = strdup(words);
    char *rest = copy;
    for (const char *name; (name = strsep(&rest, " "));)
        if (secrets_guess(name, NULL) != expected)
            fail_msg("%s is taken for %s", name, expected ? "no secret" : "a secret");
    free(copy);
}

static void names_of_secrets(void **state)
{
    assert_names("HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_2 TOKEN1 AWS_SECRET_ACCESS_KEY "
                 "AWS_SESSION_TOKEN WANDB_API_KEY OPENAI_APIKEY API_KEYS PGPASSWORD MYSQL_PWD "
                 "DB_PASS SSHPASS GITHUB_PAT SLURM_JWT VAULT_SECRET_ID SENTRY_DSN REDISCLI_AUTH "
                 "SLACK_WEBHOOK_URL AZURE_STORAGE_CONNECTION_STRING SECRET_KEY_BASE "
                 "APPTAINERENV_HF_TOKEN hf_token apiKey clientSecretValue npm_config__authToken "
                 "db.password",
                 true);
}

static void names_that_only_resemble_them(void **state)
{
    assert_names("TOKENIZERS_PARALLELISM TOKENIZER MAX_TOKENS MAX_NEW_TOKENS EOS_TOKEN "
                 "PAD_TOKEN_ID BYTES_PER_TOKEN TOKEN_LIMIT HF_TOKEN_PATH TIKTOKEN_CACHE_DIR "
                 "HF_HUB_DISABLE_IMPLICIT_TOKEN AWS_SHARED_CREDENTIALS_FILE SSH_AUTH_SOCK "
                 "SSH_ASKPASS XAUTHORITY GIT_AUTHOR_EMAIL PWD OLDPWD PATH NCCL_IB_PKEY KEYBOARD "
                 "CUDA_COMPAT CACHE_BYPASS SECRETARY RANKENV_AUTH RANKENV_SIZE_key _ 1",
                 false);
}

static void a_url_is_one_if_it_has_a_password(void **state)
{
    assert_true(secrets_guess("https_proxy", "http://me:hunter2@proxy:3128"));
    assert_true(secrets_guess("CACHE", "redis://:hunter2@n1"));
    assert_true(secrets_guess("INDEXES", "https://a/x https://me@lab.org:hunter2@b/x"));
    assert_false(secrets_guess("https_proxy", "http://proxy:3128"));
    assert_false(secrets_guess("REPO", "ssh://git@host:22/a.git"));
    assert_false(secrets_guess("IMAGE", "docker://host:5000/a@sha256:01"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_of_secrets),
        cmocka_unit_test(names_that_only_resemble_them),
        cmocka_unit_test(a_url_is_one_if_it_has_a_password),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
