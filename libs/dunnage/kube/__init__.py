"""A small client of the Kubernetes API server: credentials, calls, and a list-and-watch loop that loses nothing."""
