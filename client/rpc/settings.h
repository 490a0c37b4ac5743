/* Reads the variables and options that configure rankenv itself. An unset or empty one means
 * "auto". Each function returns 0, or -1 for a value that it doesn't know. */
#pragma once

#include "proto/util/env.h"
#include "proto/util/error.h"
#include "proto/wire/message.h"

enum daemon_setting {
    DAEMON_SETTING_AUTO,
    DAEMON_SETTING_PRIVATE,
    DAEMON_SETTING_SITE,
};

enum srun_setting {
    SRUN_SETTING_AUTO,
    SRUN_SETTING_PROLOG,
};

/* RANKENV_SRUN_HOOK */
int settings_srun(const struct env *env, enum srun_setting *setting, struct error *error);
/* RANKENV_DAEMON */
int settings_daemon(const struct env *env, enum daemon_setting *setting, struct error *error);
/* RANKENV_AUTH and RANKENV_PORTS */
int settings_reach(const struct env *env, Wire__Reach *reach, struct error *error);
/* The word after --transport, or NULL. */
int settings_transport(const char *word, Wire__Transport *transport, struct error *error);
