"""Images of any format behind one interface."""
