"""Gives Python the enums of jobs.pxd."""

include "jobs.pxd"
