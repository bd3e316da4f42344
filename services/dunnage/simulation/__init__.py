"""Every service together in virtual time, and what a run comes to: its figures, its story and its report."""
