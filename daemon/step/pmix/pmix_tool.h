/* "rankenv-step --tool": a PMIx server for one tool, such as a debugger, that has connected to a
 * launch. libpmix can crash or hang over a tool, so each has a process of its own, and none shares
 * a server with a rank. The CLI starts it as proto/step/inspection.h says. */
#pragma once

/* `args` is what follows the flag. Returns the exit status, once the tool or the launch has gone.
 */
int pmix_tool_main(char **args);
