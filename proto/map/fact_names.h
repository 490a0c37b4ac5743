#pragma once

#include "proto/map/facts.h"
