"""Our stages for albumentations' transforms. That library is never imported: they are only read."""
