#pragma once

#include "proto/map/presets.h"
