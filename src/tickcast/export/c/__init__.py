"""A model as a C library: Numba's own machine code, linked, and an image of the structs that it runs on."""
