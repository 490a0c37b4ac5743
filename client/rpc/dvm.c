/* A client never speaks PMIx. It only reads PRRTE's variables and files, and sends the daemon an
 * Offer. */
#include "client/rpc/dvm.h"

#include <string.h>
#include <unistd.h>

#include "client/rpc/settings.h"

static const char *first_nonempty_value(const struct env *env, const char *const *names,
                                        const char *otherwise)
{
    for (; *names; names++) {
        const char *value = env_get(env, *names);
        if (value && *value)
            return value;
    }
    return otherwise;
}

const char *dvm_folder(const struct env *env)
{
    static const char *const names[] = {"PRTE_MCA_prte_tmpdir_base",
                                        "PRTE_MCA_prte_local_tmpdir_base",
                                        "TMPDIR",
                                        "TEMP",
                                        "TMP",
                                        NULL};
    return first_nonempty_value(env, names, "/tmp");
}

static void keep_persistent(void *kept, const struct prrte_server *server)
{
    if (prrte_server_is_persistent(server))
        *(struct prrte_server *)kept = *server;
}

bool dvm_find(const struct env *env, struct prrte_server *server)
{
    *server = (struct prrte_server){0};
    prrte_server_search(dvm_folder(env), keep_persistent, server);
    return *server->uri;
}

/* PMIx takes a private daemon and the key file, and the user may have ruled out either. */
static bool settings_allow_pmix(const struct env *env)
{
    struct error reported_later;
    enum daemon_setting daemon;
    Wire__Reach reach = WIRE__REACH__INIT;
    if (settings_daemon(env, &daemon, &reported_later) < 0)
        return false;
    if (settings_reach(env, &reach, &reported_later) < 0)
        return false;
    return daemon != DAEMON_SETTING_SITE && reach.auth != WIRE__AUTH__AUTH_MUNGE;
}

Wire__Transport dvm_transport(Wire__Transport wanted, const struct env *env)
{
    struct prrte_server server;
    if (wanted != WIRE__TRANSPORT__TRANSPORT_AUTO)
        return wanted;
    if (settings_allow_pmix(env) && dvm_find(env, &server))
        return WIRE__TRANSPORT__TRANSPORT_PMIX;
    return WIRE__TRANSPORT__TRANSPORT_TCP;
}

static bool may_go_by_pmix(const struct ticket *ticket)
{
    return !ticket->origin.site && strchr(ticket->origin.transports, TRANSPORT_LETTER_PMIX);
}

static void send_offer(struct daemon *daemon, Wire__Offer *servers)
{
    struct arena arena = {0};
    struct error ignored;
    daemon_ask(daemon, MESSAGE(OFFER, offer, servers), WIRE__MESSAGE__BODY_DONE, 0, &arena,
               &ignored);
    arena_release(&arena);
}

void dvm_announce_launcher(const char *ticket, const struct env *env)
{
    struct ticket parsed;
    struct error ignored;
    if (ticket_parse(ticket, &parsed, &ignored) < 0)
        return;
    /* The ticket's transports are not checked: the same daemon may hold an outer map that goes by
     * PMIx although this one doesn't. */
    if (parsed.origin.site)
        return;
    Wire__Offer servers = WIRE__OFFER__INIT;
    servers.folder = (char *)dvm_folder(env);
    servers.launcher = (uint32_t)getpid();
    struct daemon daemon = daemon_running(DAEMON_HOME, parsed.scope);
    send_offer(&daemon, &servers);
    daemon_close(&daemon);
}

void dvm_announce_parent(struct daemon *daemon, const struct ticket *ticket, const struct env *env)
{
    static const char *const uris[] = {"PMIX_SERVER_URI41", "PMIX_SERVER_URI4", NULL};
    Wire__Offer servers = WIRE__OFFER__INIT;
    servers.folder = (char *)env_get(env, "PMIX_SERVER_TMPDIR");
    servers.uri = (char *)first_nonempty_value(env, uris, NULL);
    if (may_go_by_pmix(ticket) && servers.folder && servers.uri)
        send_offer(daemon, &servers);
}
