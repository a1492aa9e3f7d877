"""Generate, check, shrink, confirm and blame. The command line, pytest and the Python API all run this."""
