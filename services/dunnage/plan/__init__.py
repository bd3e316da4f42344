"""`dunnage plan`: one pass of the scheduler over manifests, with no log and no server."""
