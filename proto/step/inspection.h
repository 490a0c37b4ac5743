/* The socket on which a running native launch tells the same user of its jobs and processes. The
 * CLI listens on it, under an abstract name that has the launch's. It carries Routed messages with
 * list_jobs or resume, and notices.
 *
 * For a PMIx tool the CLI runs "rankenv-step --tool LAUNCH FOLDER PID INODE". FOLDER is the root
 * step's, PID is the CLI's, and INODE is that of the tool's socket. */
#pragma once

#include "proto/step/channel.h"
#include "proto/util/argv.h"

#define INSPECTION_TOOL_FLAG "--tool"
/* With a pid, this is the name that any PMIx server of ours has in its address. */
#define INSPECTION_SERVER_NAME "pmix-server"

enum {
    /* In the server of a tool. */
    INSPECTION_TOOL_FD = 3,
    INSPECTION_LAUNCH_FD = 4,
};

/* Returns a non-blocking listener, or -1. */
int inspection_listen(const char *launch);
/* Returns the next connection if it is this user's, and else -1. */
int inspection_accept(int listener);

/* Adds the names of this user's launches on this node. */
void inspection_list_launches(struct argv *names);
/* Returns a socket to this user's launch that has this job, or -1. */
int inspection_connect(const char *job);
/* These two block, but not for long. */
void inspection_send(struct channel *channel, const Step__Message *message);
/* Returns the jobs with their processes, in the arena, or NULL if the launch doesn't answer. */
const Step__Answer *inspection_list_jobs(struct channel *channel, struct arena *arena);
