#pragma once

#include "proto/util/process.h"
