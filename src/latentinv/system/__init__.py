"""What the program needs of the machine: files, memory, threads and devices."""
