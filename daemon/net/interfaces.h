/* The IP addresses of this node's network interfaces, other than loopback and link-local ones. */
#pragma once

#include "proto/wire/ticket.h"

/* Puts as many as fit into the contact, starting with those that other nodes most likely reach. */
void interfaces_add_addresses(struct contact *contact);

/* Drops those of the contact's addresses that this node has too. */
void interfaces_drop_own_addresses(struct contact *contact);
