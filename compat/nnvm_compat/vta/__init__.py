"""A functional model of VTA: its configuration and blocked layout, computed on the CPU."""
