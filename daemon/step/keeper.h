/* A step is two processes, so that killing either one leaves the other to end the ranks. The
 * keeper is the parent, and does nothing but wait. */
#pragma once

/* Returns only in the child, which gets SIGTERM if the keeper dies. When the child ends, the keeper
 * kills every descendant and removes `folder`. It overwrites `argv0` with a name of its own.
 * Returns -1 if it can't fork. */
int keeper_start(const char *folder, char *argv0);
