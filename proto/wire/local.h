/* The names by which rankenv's programs find each other on one node: the daemons' sockets, the key
 * file, the host's name and reserved TCP ports.
 *
 * Private daemons use abstract sockets, which leave no file behind and which only one process can
 * bind. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "proto/util/error.h"
#include "proto/wire/ticket.h"

#define SITE_RUN_FOLDER "/run/rankenv"
#define SITE_SOCKET SITE_RUN_FOLDER "/rankenvd.sock"

/* For tests: how many milliseconds an idle private daemon stays. */
#define LOCAL_LINGER_VARIABLE "RANKENV_LINGER_MS"

enum daemon_kind {
    DAEMON_HOME,  /* started by the CLI: holds maps and native launches */
    DAEMON_CACHE, /* started by a rank, and may die with its step: holds only copies */
    DAEMON_SITE,
    DAEMON_PLACE, /* rankenv-place, which is started as a cache is, and serves one launch */
};

enum {
    /* Anyone may bind any abstract name, so each daemon has several to choose from. */
    LOCAL_NAMES = 8,
    /* The descriptor on which a private daemon is handed its listening socket. */
    LOCAL_LISTENER_FD = 3,
};

struct local_address {
    struct sockaddr_un address;
    socklen_t size;
};

/* `choice` is below LOCAL_NAMES. The site daemon has one name, whatever the scope and choice. */
struct local_address local_address(enum daemon_kind kind, uint64_t scope, int choice);

/* Whether `name`, as /proc/net/unix prints it, is that of a home daemon of this user. If so, *scope
 * gets that daemon's scope. */
bool local_parse_home_name(const char *name, uint64_t *scope);

/* Asks the kernel who is at the other end of a Unix socket. Returns 0 or -1. */
int local_peer(int fd, struct ucred *peer);

/* Gives this node's host name, or "localhost" if it has none. */
void local_host(char host[HOST_SIZE]);

/* Gives the path of the key file that a user's daemons share. `home` is the home folder in the
 * user's passwd entry, or NULL if there is no entry. It is preferred to $HOME, which a launcher may
 * set differently on each node. */
void local_key_path(const char *home, char path[PATH_MAX]);

/* Returns a TCP port that nothing on this node uses, or -1. The port is left unbound, and lies
 * outside the range that the kernel gives to connections. *lock gets a descriptor for the caller to
 * close. Until then no other call on this node returns the same port, whichever user makes it. */
int local_reserve_port(int *lock, struct error *error);
