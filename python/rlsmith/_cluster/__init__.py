"""Trials on Dask. It schedules and carries; what a job is and does stays in the native code."""
