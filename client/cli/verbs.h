/* The commands. Each gets the words after its verb, ended by NULL, and returns the exit status. */
#pragma once

#include <stdbool.h>

int verb_run(char **args);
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
int verb_hosts(char **args);
int verb_doctor(char **args);

bool verbs_include(const char *word);
