#pragma once

#include "proto/map/map.h"
