/* Handshakes queue for one worker. The check whether MUNGE works has another, so that it doesn't
 * wait behind them. */
#include "daemon/net/credential.h"

#include <openssl/crypto.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/node.h"
#include "daemon/core/worker.h"
#include "proto/util/io.h"
#include "proto/util/program.h"
#include "proto/util/text.h"

enum {
    /* This is below the two seconds that the shortest dial has. */
    MUNGE_SLOW_MS = 1000,
    PASSWD_BUFFER_SIZE = 16 * 1024,
};

static int set_munge_error(struct error *error, const char *detail)
{
    error_set(error, "MUNGE on %s: %s", node.host, detail);
    error_set_code(error, ERROR_AUTHENTICATION);
    if (node.kind == DAEMON_SITE)
        return error_set_hint(error, "check munged");
    return error_set_hint(error, "check munged, or set RANKENV_AUTH=key");
}

static int set_munge_timeout(struct error *error)
{
    return set_munge_error(error, "munged doesn't answer");
}

/* The calls to libmunge, which run on workers. */

#ifdef HAVE_MUNGE
#include <munge.h>

/* Tells our credentials from those that the user gives to other programs. */
#define PAYLOAD_TAG "rankenv link 1"

struct munge_payload {
    char tag[sizeof PAYLOAD_TAG];
    struct key key;
};

static int explain_munge_failure(munge_ctx_t context, munge_err_t cause, struct error *error)
{
    if (cause == EMUNGE_CRED_UNAUTHORIZED)
        return error_set(error, "the daemon and its maps belong to another user");
    const char *detail = munge_ctx_strerror(context);
    return set_munge_error(error, detail ? detail : munge_strerror(cause));
}

static munge_ctx_t create_context(void)
{
    munge_ctx_t context = check_oom(munge_ctx_create());
#ifdef MUNGE_SOCKET
    check_oom_status(munge_ctx_set(context, MUNGE_OPT_SOCKET, MUNGE_SOCKET) ? -1 : 0);
#endif
    return context;
}

/* Gives a credential, which the caller frees, from which only `reader` can get the key. */
static int encode_key(const struct key *key, uid_t reader, char **text, struct error *error)
{
    struct munge_payload payload = {.tag = PAYLOAD_TAG, .key = *key};
    munge_ctx_t context = create_context();
    munge_err_t cause = munge_ctx_set(context, MUNGE_OPT_UID_RESTRICTION, reader);
    if (cause == EMUNGE_SUCCESS)
        cause = munge_encode(text, context, &payload, sizeof payload);
    int result = cause == EMUNGE_SUCCESS ? 0 : explain_munge_failure(context, cause, error);
    OPENSSL_cleanse(&payload, sizeof payload);
    munge_ctx_destroy(context);
    return result;
}

static bool was_made_for_us(munge_ctx_t context, const struct munge_payload *payload, int size)
{
    if (size != sizeof *payload || memcmp(payload->tag, PAYLOAD_TAG, sizeof PAYLOAD_TAG) != 0)
        return false;
    uid_t reader = (uid_t)MUNGE_UID_ANY;
    int cipher = MUNGE_CIPHER_NONE;
    munge_ctx_get(context, MUNGE_OPT_UID_RESTRICTION, &reader);
    munge_ctx_get(context, MUNGE_OPT_CIPHER_TYPE, &cipher);
    return reader == node.uid && cipher != MUNGE_CIPHER_NONE;
}

static int decode_key(const char *text, struct key *key, uid_t *peer, struct error *error)
{
    struct munge_payload *payload = NULL;
    int size = 0;
    int result = 0;
    munge_ctx_t context = create_context();
    /* A replayed or expired credential still yields its payload, so only success counts. */
    munge_err_t cause = munge_decode(text, context, (void **)&payload, &size, peer, NULL);
    if (cause != EMUNGE_SUCCESS)
        result = explain_munge_failure(context, cause, error);
    else if (!was_made_for_us(context, payload, size))
        result = error_set(error, "the MUNGE credential was not made for this daemon");
    else
        *key = payload->key;
    if (payload)
        OPENSSL_cleanse(payload, (size_t)size);
    free(payload);
    munge_ctx_destroy(context);
    return result;
}
#else
static int set_munge_missing(struct error *error)
{
    error_set(error, "rankenvd on %s was built without MUNGE", node.host);
    return error_set_hint(error, "use a key file");
}

static int encode_key(const struct key *key, uid_t reader, char **text, struct error *error)
{
    return set_munge_missing(error);
}

static int decode_key(const char *text, struct key *key, uid_t *peer, struct error *error)
{
    return set_munge_missing(error);
}
#endif

/* What this daemon offers. */

struct munge_probe {
    int result;
    struct error error;
};

static void run_munge_probe(void *arg)
{
    struct munge_probe *probe = arg;
    char *text = NULL;
    probe->result = encode_key(&(struct key){0}, node.uid, &text, &probe->error);
    free(text);
}

int credential_try_munge(struct error *error)
{
    static struct worker_query query = WORKER_QUERY_INIT(run_munge_probe, struct munge_probe);
    const struct munge_probe *probe = worker_query_latest(&query, NULL);
    if (!probe || worker_query_is_overdue(&query))
        return set_munge_timeout(error);
    if (probe->result < 0)
        *error = probe->error;
    return probe->result;
}

int credential_offer(Wire__Auth auth, struct contact *contact, struct error *error)
{
    bool site = node.kind == DAEMON_SITE;
    bool offers_key = auth != WIRE__AUTH__AUTH_MUNGE && (!site || node.key_file);
    contact->munge = site;
    if (!site && auth != WIRE__AUTH__AUTH_KEY) {
        /* The two workers then run side by side. */
        if (offers_key)
            keyfile_prefetch();
        contact->munge = credential_try_munge(error) == 0;
    }
    if (!offers_key)
        return contact->munge ? 0 : -1;

    struct key key;
    if (contact->munge) {
        /* Beside MUNGE, a key file that is there already serves the nodes that lack it. */
        if (keyfile_get(&key, error) < 0)
            return 0;
    } else if (keyfile_ensure(&key, error) < 0) {
        return -1;
    }
    keyfile_fingerprint(&key, contact->key);
    OPENSSL_cleanse(&key, sizeof key);
    return 0;
}

/* The account of site daemons. */

struct site_account {
    bool exists;
    uid_t uid;
};

static void look_up_site_account(void *arg)
{
    struct site_account *account = arg;
    char buffer[PASSWD_BUFFER_SIZE];
    struct passwd entry;
    struct passwd *found = NULL;
    getpwnam_r(SITE_USER, &entry, buffer, sizeof buffer, &found);
    account->exists = found != NULL;
    if (found)
        account->uid = found->pw_uid;
}

/* Gives the uid that the contact's daemon must have. A site daemon's comes from this node's own
 * accounts, never from a ticket. */
static int find_listener_uid(const struct contact *contact, uid_t *uid, struct error *error)
{
    static struct worker_query query = WORKER_QUERY_INIT(look_up_site_account, struct site_account);
    *uid = node.uid;
    if (!contact->site || node.kind == DAEMON_SITE)
        return 0;
    const struct site_account *account = worker_query_latest(&query, NULL);
    if (!account) {
        error_set(error, "the name service on %s doesn't answer for the user " SITE_USER,
                  node.host);
        error_set_hint(error, "check that node");
        return error_set_code(error, ERROR_NOT_YET);
    }
    if (!account->exists) {
        error_set(error,
                  "%s has no user " SITE_USER ", so it can't tell a site daemon from an impostor",
                  node.host);
        return error_set_hint(error, "create the user, or set RANKENV_DAEMON=private");
    }
    *uid = account->uid;
    return 0;
}

/* The tasks of handshakes. */

struct credential_task {
    /* These belong to the worker while it has the task. */
    struct credential credential;
    uid_t reader;
    int result;
    struct error error;

    /* These are for the loop alone. */
    char fallback_fingerprint[KEY_FINGERPRINT_LENGTH + 1]; /* empty if no key file would do */
    bool is_with_worker;
    struct event *timer;   /* for `delayed` while the worker has the task, or else for `done` */
    credential_done *done; /* NULL once it is cancelled */
    credential_delayed *delayed;
    void *arg;
};

static struct worker munge_worker = WORKER_INIT;

static void free_task(struct credential_task *task)
{
    event_free(task->timer);
    free(task->credential.munge_text);
    explicit_bzero(&task->credential.key, sizeof task->credential.key);
    free(task);
}

static void complete_task(struct credential_task *task)
{
    if (task->result < 0 && *task->fallback_fingerprint)
        task->result =
            keyfile_get_matching(task->fallback_fingerprint, &task->credential.key, &task->error);
    if (task->result < 0 && task->error.code != ERROR_NOT_YET)
        error_set_code(&task->error, ERROR_AUTHENTICATION);
    task->done(task->arg, task->result == 0 ? &task->credential : NULL, &task->error);
    free_task(task);
}

static void on_task_timer(evutil_socket_t unused, short what, void *arg)
{
    struct credential_task *task = arg;
    if (!task->is_with_worker) {
        complete_task(task);
        return;
    }
    struct error delay;
    set_munge_timeout(&delay);
    task->delayed(task->arg, &delay);
}

static void on_worker_done(void *arg)
{
    struct credential_task *task = arg;
    if (task->done)
        complete_task(task);
    else
        free_task(task);
}

static struct credential_task *create_task(credential_done *done, credential_delayed *delayed,
                                           void *arg)
{
    struct credential_task *task = xcalloc(1, sizeof *task);
    task->timer = timer_new(on_task_timer, task);
    task->done = done;
    task->delayed = delayed;
    task->arg = arg;
    return task;
}

static void submit_task(struct credential_task *task, void (*work)(void *task))
{
    task->is_with_worker = true;
    timer_start(task->timer, MUNGE_SLOW_MS);
    worker_submit(&munge_worker, work, on_worker_done, task);
}

void credential_cancel(struct credential_task *task)
{
    if (!task)
        return;
    if (!task->is_with_worker || worker_cancel(&munge_worker, task)) {
        free_task(task);
        return;
    }
    task->done = NULL;
    evtimer_del(task->timer);
}

static void run_encode(void *arg)
{
    struct credential_task *task = arg;
    struct credential *credential = &task->credential;
    task->result =
        encode_key(&credential->key, task->reader, &credential->munge_text, &task->error);
}

static void run_decode(void *arg)
{
    struct credential_task *task = arg;
    struct credential *credential = &task->credential;
    task->result =
        decode_key(credential->munge_text, &credential->key, &credential->peer, &task->error);
}

static int prepare_encode(struct credential_task *task, const struct contact *contact)
{
    if (!contact->munge)
        return error_set(&task->error, "%s offers no way to authenticate", contact->host);
    if (io_random(&task->credential.key, sizeof task->credential.key) < 0)
        return error_set(&task->error, "can't get random bytes: %m");
    return find_listener_uid(contact, &task->reader, &task->error);
}

struct credential_task *credential_make(const struct contact *contact, credential_done *done,
                                        credential_delayed *delayed, void *arg)
{
    struct credential_task *task = create_task(done, delayed, arg);
    /* A key file proves only that both ends are one user. */
    if (contact->site == (node.kind == DAEMON_SITE))
        text_copy(task->fallback_fingerprint, sizeof task->fallback_fingerprint, contact->key);
    task->result = prepare_encode(task, contact);
    if (task->result == 0)
        submit_task(task, run_encode);
    else
        timer_start(task->timer, 0);
    return task;
}

static int check_key_file(const char *fingerprint, struct credential *credential,
                          struct error *error)
{
    if (node.kind == DAEMON_SITE && !node.key_file)
        return error_set(error, "the site daemon on %s takes only MUNGE", node.host);
    credential->peer = node.uid;
    return keyfile_get_matching(fingerprint, &credential->key, error);
}

struct credential_task *credential_check(const Wire__Hello *hello, credential_done *done,
                                         credential_delayed *delayed, void *arg)
{
    struct credential_task *task = create_task(done, delayed, arg);
    if (*hello->munge_credential) {
        task->credential.munge_text = xstrdup(hello->munge_credential);
        submit_task(task, run_decode);
    } else {
        task->result = check_key_file(hello->key_fingerprint, &task->credential, &task->error);
        timer_start(task->timer, 0);
    }
    return task;
}
