"""The C library in the layouts of Arduino, PlatformIO and Zephyr."""
