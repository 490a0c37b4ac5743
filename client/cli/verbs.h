/* The entry point of each verb, which is in the file of the verb's name. main.c has the table.
 *
 * Each gets the words after its verb, ended by NULL. It prints its own errors and returns the exit
 * status, or exits if it was asked for help or its options are wrong. */
#pragma once

#include <stdbool.h>

/* `is_verb` recognises a verb that was typed after the rules, where the command should be. */
int verb_run(char **args, bool (*is_verb)(const char *word));
int verb_exec(char **args);
int verb_publish(char **args);
int verb_update(char **args);
int verb_edit(char **args);
int verb_withdraw(char **args);
int verb_launch(char **args);
int verb_up(char **args);
int verb_down(char **args);
int verb_explain(char **args);
int verb_list(char **args);
int verb_status(char **args);
int verb_diff(char **args);
int verb_hosts(char **args);
int verb_doctor(char **args);
