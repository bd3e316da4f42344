"""Drives services: live on the bus, in virtual time, or in replay."""
