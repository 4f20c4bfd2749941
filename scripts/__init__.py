"""One typed function per command: each is both the command line and the Python API."""
