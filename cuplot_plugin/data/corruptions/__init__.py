"""The corruptions of Hendrycks and Dietterich (2019), applied to a whole batch at a time.

Each function takes (n, height, width, 3) floats in [0, 1], a random generator, and one severity's
row of `constants.CONSTANTS`. It returns floats, which the caller clips and truncates to uint8.
"""
