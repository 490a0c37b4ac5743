#pragma once

#include "proto/wire/local.h"
