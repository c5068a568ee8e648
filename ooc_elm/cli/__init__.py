"""The command line: one thin function a command, and all printing."""
