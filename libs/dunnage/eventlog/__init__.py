"""Where the log is kept: a JetStream stream, a file, or memory."""
