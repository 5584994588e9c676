"""What the map-style datasets share: keys, items, a cache and random numbers."""
