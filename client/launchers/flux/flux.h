/* The half of Flux's hook that is not Lua. It reads a file of fields, each ended by a NUL:
 *
 *     NODE_RANK NODES LOCAL_SIZE WORDS WORD... NAME=VALUE...
 *
 * and answers on stdout, in fields too: "NAME=VALUE" or "NAME" for each change, and last "=", with
 * the reason after it if the task must not start. */
#pragma once

int flux_task_main(const char *path);
/* For the same file, prints the names that the maps change or read, a line each. If it can't, it
 * leaves the complaint to flux_task_main. */
int flux_names_main(const char *path);
