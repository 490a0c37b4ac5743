#pragma once

#include "proto/wire/message.h"
