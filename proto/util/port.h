/* A free TCP port for a launch to meet on. */
#pragma once

#include "proto/util/error.h"

/* Returns a port that nothing on this node uses, or -1. It is left unbound, and lies outside the
 * range that the kernel gives to connections. While *lock stays open, no other call on this node
 * returns the same one, whoever makes it. */
int port_reserve(int *lock, struct error *error);
