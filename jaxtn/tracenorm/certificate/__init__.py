"""A lower bound on the optimum, from any point: the dual's value at a feasible point near the gradient.

The gradient is G = Q - Y, expected minus observed counts. It is feasible when its margins are right and no
block's weighted operator norm exceeds lam. `tightening` moves Q close to that, and may be inexact. `bound`
then repairs the margins and scales G down, and only that part carries the proof. Both store Q, and at most
two more dense tables at a time.
"""
