"""Generated source as accesses, loops and a grid, and back to readable source."""
