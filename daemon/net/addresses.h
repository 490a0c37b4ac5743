/* This node's IP addresses, less loopback and link-local ones. */
#pragma once

#include "proto/wire/ticket.h"

/* Puts as many as fit into the contact, starting with those that other nodes most likely reach. */
void addresses_offer(struct contact *contact);

/* Drops those of the contact's addresses that this node has too. */
void addresses_drop_own(struct contact *contact);
