"""What the map-style datasets share: keys, a cache, random numbers, memory-mapped arrays.

It uses no other package.
"""
