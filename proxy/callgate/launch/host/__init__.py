"""Access to the host: paths, subprocesses and the child process."""
