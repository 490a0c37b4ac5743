/* The transport that opens no port: links run through the PMIx servers of the user's PRRTE.
 *
 * It authenticates with the key file only, and site daemons don't use it. A contact's hint is the
 * listening daemon's id, and then the name of the DVM that ran when it published, if any did. */
#pragma once

#include "daemon/core/connection.h"
#include "daemon/net/transport.h"

/* These two are as struct transport describes. */
int pmix_listen(const Wire__Reach *reach, struct contact *contact, struct error *error);
void pmix_dial(const struct contact *contact, int64_t timeout_ms, link_dial_callback *done,
               void *arg);

/* Handles an Offer, in which a process of this node says where a PMIx server is, or soon will be.
 */
void pmix_handle_offer(struct request *request);
