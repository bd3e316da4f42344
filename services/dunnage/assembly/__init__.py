"""The one place that knows every service, and how each is put together from its settings."""
