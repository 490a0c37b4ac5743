/* A name is as sh has it, but for those that count a role's ranks. */
#include "proto/map/template_name.h"

#include <string.h>

#include "proto/map/facts.h"
#include "proto/util/text.h"

size_t template_name_length(const char *text, bool braced)
{
    if (strspn(text, TEXT_DIGITS) > 0)
        return 0;
    /* A role's name may have a "-", which is otherwise an operator. */
    if (braced && text_after(text, FACT_ROLE_SIZE_PREFIX))
        return strspn(text, TEXT_NAME_BYTES "-");
    return strspn(text, TEXT_NAME_BYTES);
}
