"""What runs in the driver, the process that speaks to Ray for one engine."""
