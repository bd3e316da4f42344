"""The live runtime and the real services in virtual time, under faults that one seed picks.

Each service is a process with a replica of its own, and some have standbys. For a while they crash, lag, lose replies,
repeat requests and disagree about the time, and safety is checked. Then the faults stop, and the cluster must converge.
"""
