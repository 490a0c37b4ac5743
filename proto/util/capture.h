#pragma once

#include "proto/util/subprocess.h"
