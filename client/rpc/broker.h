/* The client of a container's broker, and the protocol between them.
 *
 * Inside a container no daemon can start, the site's socket is out of sight, and the user may have
 * another uid. So a process that stays outside, the broker, acts for the hooks inside. It listens
 * on an abstract socket, which a container shares with its node.
 *
 * Each connection carries one request: words that each end with a NUL, the first being the verb.
 * The reply is one byte of enum broker_status, which may bring a descriptor, and then more words.
 */
#pragma once

#include "proto/util/argv.h"
#include "proto/util/env.h"
#include "proto/wire/local.h"

/* In a container: the name of its broker. */
#define BROKER_VARIABLE "RANKENV_CONTAINER"

/* SCOPE, of a ticket. The descriptor is a connection to the daemon that serves it on this node. */
#define BROKER_CONNECT "connect"
/* SCOPE. The descriptor is a connection to the rankenv-place of that scope. */
#define BROKER_PLACE "place"
/* NAME=VALUE..., as the runtime has set them. The reply is the path that rankenv-exec has outside,
 * and then the environment with the maps applied. */
#define BROKER_APPLY "apply"
/* LAUNCHER LAUNCH NOTICE: end this launch, which takes a tool that the image lacks. */
#define BROKER_CANCEL "cancel"

enum broker_status {
    BROKER_DONE,
    BROKER_FAILED,   /* the one word says why */
    BROKER_REPORTED, /* it failed, and the user has been told why */
};

struct broker_message {
    struct argv words;
    int fd; /* -1 for none */
};

struct local_address broker_address(const char *name);
/* Whether the other end of this connection is the same user. */
bool broker_peer_is_own(int fd);
/* Sends the words, and ends this direction of the connection. Returns 0 or -1. */
int broker_write_words(int fd, const struct argv *words);
/* Appends the words that come until the other end has finished. Returns 0 or -1. */
int broker_read_words(int fd, struct argv *words);

/* Returns an enum broker_status, and sets `error` unless that is BROKER_DONE. Returns -1 if the
 * broker can't be reached. The caller zeroes `reply`, releases its words and closes its fd. */
int broker_ask(const char *name, const struct argv *request, struct broker_message *reply,
               struct error *error);
