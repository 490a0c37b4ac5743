/* Pseudo-terminals for ranks. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "proto/step/message.h"

/* ends[0] becomes ours and ends[1] the rank's. Unless `interactive`, it passes bytes unchanged.
 * `size` may be NULL. Returns -1 with errno set. */
int terminal_open(int ends[2], bool interactive, const Step__Size *size);
void terminal_resize(int ours, const Step__Size *size);
/* The byte that ends the input of this terminal. */
uint8_t terminal_end_of_input(int ours);
/* Whether these keys include Ctrl-Z, and that would have stopped the rank itself. The kernel
 * doesn't stop the leader of a session, so the whole launch must. */
bool terminal_would_stop(int ours, pid_t rank, ProtobufCBinaryData keys);
