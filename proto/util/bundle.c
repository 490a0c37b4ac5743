/* libpmix has its folders compiled in, and a bundle can be unpacked anywhere. */
#include "proto/util/bundle.h"

#include <stdlib.h>

#include "proto/util/install.h"

void bundle_locate_pmix(void)
{
#ifdef RANKENV_BUNDLED
    char folder[PATH_MAX];
    struct error ignored;
    if (install_path("lib/rankenv/pmix", folder, &ignored) == 0)
        setenv("PMIX_PKGLIBDIR", folder, 1);
    if (install_path("share/rankenv/pmix", folder, &ignored) == 0)
        setenv("PMIX_PKGDATADIR", folder, 1);
#endif
}
