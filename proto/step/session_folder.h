/* The folder of a step's session files. A step that is killed can't remove its own, so each holds a
 * lock on it, and whoever comes later removes those that nobody holds. */
#pragma once

/* Returns its path, which the caller frees, or NULL with errno set. The lock lasts as long as this
 * process and its forks. */
char *session_folder_create(void);
/* Removes a folder with all that is in it. */
void session_folder_remove(const char *path);
/* Removes those of this user and host whose steps are gone. */
void session_folder_remove_abandoned(void);
