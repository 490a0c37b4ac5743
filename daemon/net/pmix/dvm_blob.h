/* A large message is published once, sealed, and each daemon that is to get it is sent its place
 * and key. So a map enters the DVM once for each version, however many nodes fetch it. */
#pragma once

#include "daemon/net/pmix/dvm_kvs.h"
#include "proto/wire/message.h"

/* Publishes the frame unless the box holds the same already. `notice` then points into memory that
 * is good until the next call. */
int parcel_publish(struct box *box, const struct buffer *frame, Wire__Parcel *notice);
/* For a box that has closed, or is about to. */
void parcels_forget(const struct box *box);
