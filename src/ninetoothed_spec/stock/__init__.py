"""The only code that imports NineToothed's internals or patches Triton's."""
