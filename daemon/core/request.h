#pragma once

#include "daemon/core/connection.h"
