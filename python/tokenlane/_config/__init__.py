"""Checking what users give: numbers, paths, schedules, ranks, settings. It reads no data."""
