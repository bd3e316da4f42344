"""What the log holds: events, the compact cluster objects inside them, and their units.

Field names and defaults here are the stored format. Add fields with defaults; never rename or repurpose one.
"""
