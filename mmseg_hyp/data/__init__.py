"""Finding, pairing, decoding and checking a dataset's files. Nothing here imports OpenMMLab."""
