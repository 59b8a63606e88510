"""What runs in the zygote, the keepers and the detacher.

These run under `python -S`, and every page that a keeper writes to is paid for once per live
worker. So this package imports little, and only the standard library.
"""
