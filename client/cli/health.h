/* rankenv status --daemon. */
#pragma once

enum health_format {
    HEALTH_TEXT,
    HEALTH_JSON,
    HEALTH_PROMETHEUS,
};

/* Asks the site daemon, or else the user's own. Returns the exit status: 1 if it has a problem. */
int health_show(enum health_format format);
