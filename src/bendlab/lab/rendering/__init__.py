"""The parts of frames that several views share."""
