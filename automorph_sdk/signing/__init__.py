"""Keys, canonical JSON, blobs and ECIES. Nothing here does I/O."""
