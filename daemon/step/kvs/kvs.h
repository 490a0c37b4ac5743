/* What the ranks of a job publish for each other. The root step keeps it until the job ends. */
#pragma once

#include "daemon/step/kvs/collectives.h"

struct names *names_create(struct exchange *exchange);
void names_destroy(struct names *names);

/* Answers a publish, an unpublish or a lookup; a lookup that waits, when it can. */
void names_serve(struct names *names, const Step__Routed *question);
