"""The CIFAR-C corruptions (Hendrycks and Dietterich, 2019), a whole batch at a time. Private.

Each function takes (n, 32, 32, 3) floats in [0, 1], a severity from 1 to 5 and a generator, and
returns floats that the caller clips and truncates to uint8. The constants are the published ones.
"""
