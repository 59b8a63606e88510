"""What the engine does unasked: deleting old records, and watching tethers."""
