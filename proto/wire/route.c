#include "proto/wire/route.h"

size_t route_parent(size_t self, size_t root, size_t members, size_t fanout)
{
    size_t place = (self + members - root) % members;
    return place == 0 ? root : ((place - 1) / fanout + root) % members;
}
