"""An evaluation in words: each pod's verdict, the arithmetic, what limited it, and what may surprise."""
