/* The daemon's log: one line on stderr for each event, with its priority in front when journald
 * reads it. Never pass a value of a map here, and don't call these from a worker. */
#pragma once

#include <syslog.h>

void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* For events that strangers can cause at will. A burst is cut short, and a later line says how many
 * were left out. */
void log_limited(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));
