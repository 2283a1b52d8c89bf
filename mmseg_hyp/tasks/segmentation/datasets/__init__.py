"""Street-scene datasets, read as they unpack and mapped to Cityscapes' classes on load."""
