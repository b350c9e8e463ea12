"""The corruptions of Hendrycks and Dietterich (2019), a whole batch at a time. Private.

Each function takes (n, height, width, 3) floats in [0, 1], a generator, and one severity's row of
`_constants`. It returns floats that the caller clips and truncates to uint8.
"""
