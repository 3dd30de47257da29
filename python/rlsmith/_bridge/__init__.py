"""Python environments for the native learners. These modules convert, and never decide."""
