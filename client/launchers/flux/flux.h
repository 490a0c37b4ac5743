/* The half of Flux's hook that is not Lua. rankenv.lua runs it for each task, with a file of fields
 * that are each ended by a NUL:
 *
 *     NODE_RANK NODES LOCAL_SIZE CPU_AFFINITY GPU_AFFINITY WORDS WORD... NAME=VALUE...
 *
 * It answers on stdout, in such fields too: "NAME=VALUE" or "NAME" for each change, and last "=",
 * followed by the reason if the task must not start. Both functions return an exit status. */
#pragma once

int flux_task_main(const char *path);
/* For the same file, prints the names that the maps change or read, a line each. If it can't, it
 * prints no error, since flux_task_main will. */
int flux_names_main(const char *path);
