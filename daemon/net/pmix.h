/* The transport that opens no port: links run through the PMIx servers of the user's PRRTE. */
#pragma once

#include "daemon/core/request.h"
#include "daemon/net/link.h"

/* A contact's hint is the daemon's id, which names its door, and then the name of the DVM that ran
 * when it published, if any did. */
#define PMIX_DOOR_FORMAT "rankenv.door.%.16s"

int pmix_listen(const Wire__Reach *reach, struct contact *contact, struct error *error);
void pmix_dial(const struct contact *contact, int64_t timeout_ms, link_dialled *done, void *arg);

/* A process of this node says where such a server is, or is about to be. */
void pmix_offered(struct request *request);
