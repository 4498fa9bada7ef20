"""Gives Python the enums of jobs.pxd."""
