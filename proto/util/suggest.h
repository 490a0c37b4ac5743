#pragma once

#include "proto/util/text.h"
