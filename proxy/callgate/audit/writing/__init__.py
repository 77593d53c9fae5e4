"""The write path: serialization, queuing and sinks."""
