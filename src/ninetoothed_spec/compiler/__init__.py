"""From a kernel, premises and a schedule to a program, and the cache that keeps it."""
