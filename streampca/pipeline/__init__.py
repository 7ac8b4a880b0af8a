"""Settings, codecs, and the step from records to outputs. Nothing here does I/O."""
