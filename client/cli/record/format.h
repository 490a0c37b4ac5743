/* What the writer and the reader of a record must agree on. docs/internals.md describes the format.
 */
#pragma once

#define RECORD_MARK "rankenv_record" /* the first member of the first line, with the version */

enum {
    RECORD_VERSION = 1,
    RECORD_MAX_DIGITS = 18, /* of a number in a value, so that a sum of two can't overflow */
};
