"""What the map-style datasets share: keys, a cache, random numbers, memory-mapped arrays."""
