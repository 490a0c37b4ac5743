/* One line on stderr for each event, with its priority in front when journald reads it. No value of
 * a map is ever passed here. */
#pragma once

#include <syslog.h>

void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* For what strangers can cause at will: a burst is cut short, and the lines left out counted. */
void log_limited(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));
