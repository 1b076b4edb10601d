"""What all Numba code shares: decorators, the disk cache and structs."""
