"""Users' own data: which rows hit a fault, how many, and why.

`files` reads rows, `dataset` and `logs` give each row its symptoms, and `run` gathers those by cause.
"""
