/* Shows the processes of native launches that run on this node's CLI, for rankenv status. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Prints a line for each rank of the job. It prints nothing unless that runs, and is ours. */
void processes_print(const char *job);
/* Returns the same as an array, or else JSON's null. */
json_t *processes_json(const char *job);
/* Shows every job of this user's launches here. Returns false, and prints nothing, if none runs. */
bool processes_show_all(bool json);
