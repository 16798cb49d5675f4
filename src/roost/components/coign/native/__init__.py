"""Native code: C libraries and other programs, which pass Python by and call the kernel."""
