#pragma once
#include <cstdlib>
inline const int X=atoi(getenv("X"));
