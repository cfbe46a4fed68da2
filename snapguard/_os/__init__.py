"""What any program needs of the system: clocks, files, locks, processes, signals and threads."""
