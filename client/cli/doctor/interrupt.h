/* Holds back Ctrl-C and the like while doctor has something to clear away. */
#pragma once

#include <stdbool.h>

void interrupt_defer(void);
bool interrupt_is_pending(void);
/* The process ends here if one came meanwhile. */
void interrupt_allow(void);
