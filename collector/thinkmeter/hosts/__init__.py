"""What the library needs of each thing that runs an application's code: threads, processes, servers and workers."""
