/* A bundled installation carries its libraries, in lib/rankenv; see cmake/Bundle.cmake. */
#pragma once

/* Tells the bundled libpmix, through this process's environment, where its plugins and messages
 * are. Call it before libpmix starts. In other builds it does nothing. */
void bundle_locate_pmix(void);
