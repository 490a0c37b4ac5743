#pragma once

#include "proto/map/writer.h"
