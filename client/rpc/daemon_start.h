#pragma once

#include "client/rpc/connect.h"
