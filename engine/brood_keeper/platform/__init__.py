"""Every call that depends on the kernel, libc or the Python build."""
