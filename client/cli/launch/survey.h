/* Collects what the nodes say of their ranks' CPUs and GPUs before any rank starts. */
#pragma once

#include <stdio.h>

#include "client/backend/plan.h"

/* Unless it `keeps` the answers, it only counts them. */
struct survey *survey_create(const struct plan *plan, bool keeps);
void survey_destroy(struct survey *survey);

/* Returns whether every node has now answered. */
bool survey_add(struct survey *survey, const Step__Placed *placed);
/* A line for each rank. */
void survey_print(const struct survey *survey, FILE *out, const char *prefix);
