/* The command line of rankenv-adapt, which does what a launcher has no flag for:
 *
 *     rankenv-adapt [--chdir=FOLDER] [--output=PATTERN] [--error=PATTERN] -- PROGRAM...
 *     rankenv-adapt --escaped=+WORD+WORD...
 *
 * The second form runs a command that had to pass through a file with no quoting. Each of its words
 * is encoded by text_escape. */
#pragma once

#include "proto/util/install.h"

#define ADAPT_PROGRAM INSTALL_HELPERS "/rankenv-adapt"
#define ADAPT_CHDIR "--chdir="
#define ADAPT_OUTPUT "--output="
#define ADAPT_ERROR "--error="
#define ADAPT_ESCAPED "--escaped="
#define ADAPT_WORD_START '+'
