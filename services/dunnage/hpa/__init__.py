"""Evaluates HPAs as kube-controller-manager 1.34 does, step for step: its integers, its floats and its order of checks.

`evaluation.Pass.evaluate` is the whole of one evaluation. It gathers `readings`, gives each pod one of the `verdicts`,
turns each metric into one of the `proposals`, and holds the largest to the `limits` that the `history` sets.
The modules of `report` put all that into words.
"""
