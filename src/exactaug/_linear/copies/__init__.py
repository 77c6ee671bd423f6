"""Which samples are copies of one another, and which merely look alike.

A **copy** is provably one recording: the same long row of values, or one picture after an edit.
**Look-alikes** are only close. Each search gives links (2, L): pairs of row numbers.
"""
