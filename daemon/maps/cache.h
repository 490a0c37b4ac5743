#pragma once

#include "daemon/maps/relay.h"
