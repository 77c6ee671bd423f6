"""Data as people have it: folders of pictures, NumPy arrays and IDX files."""
