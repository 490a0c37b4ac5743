#pragma once

#include "proto/map/eval.h"
