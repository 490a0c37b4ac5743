/* The variables that facts appear as. */
#pragma once

#include <stdbool.h>

#define OWN_PREFIX "RANKENV_"
#define FACT_ROLE_SIZE_PREFIX "RANKENV_SIZE_"

enum fact {
    FACT_RANK,
    FACT_SIZE,
    FACT_LOCAL_RANK,
    FACT_LOCAL_SIZE,
    FACT_HOST,
    FACT_APP,
    FACT_LAUNCHER,
    FACT_ROLE,
    FACT_ROOT_HOST,
    FACT_ROOT_ADDR,
    FACT_PORT,
    FACT_ROOT_ENDPOINT,
    FACT_INTERFACE,
    FACT_NODE_RANK,
    FACT_NODES,
    FACT_CROSS_RANK,
    FACT_CROSS_SIZE,
    FACT_ROLE_RANK,
    FACT_ROLE_SIZE, /* one for each role, so it has no one name */
    FACT_NONE
};

const char *fact_name(enum fact fact);
enum fact fact_named(const char *name);
/* Whether it follows from a map's roles, and comes from no launcher. */
bool fact_is_of_roles(enum fact fact);
